"""Where llvmlite has no wheel, everything runs on NumPy."""

import subprocess
import sys

import llvmlite
import numpy as np
import pytest

import symbcpd as sc
from symbcpd.inference.core import runtime
from symbcpd.kernels.runners import can_compile


def forget():
    can_compile.cache_clear()
    runtime.compiled.cache_clear()


@pytest.fixture
def uninstalled(monkeypatch):
    forget()
    for name in ("llvmlite", "symbcpd.kernels.llvm.native"):
        monkeypatch.setitem(sys.modules, name, None)
    yield
    forget()


def model(**nodes):
    return sc.Model.from_dict({"nodes": nodes})


def walk(sensor):
    state = {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"}
    return model(X=state, Y={"parents": ["X"], "cpd": sensor})


@pytest.mark.usefixtures("uninstalled")
class TestUninstalled:
    def test_repeated_calls(self):
        kernel, data = sc.load("umbrella").compile(["Umbrella"]), {"Umbrella": ["yes", "yes"]}
        for _ in range(4):
            assert kernel.loglik(data) == pytest.approx(np.log(703 / 2000))
            assert kernel.viterbi(data)["Rain"].tolist() == ["yes", "yes"]
        assert "backend     NumPy" in kernel.plan

    def test_a_sequence_long_enough_to_be_cut(self):
        state = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.5, 0.5]] * 2}
        coin = model(S=state, Y={"states": 2, "parents": ["S"], "cpd": [[0.9, 0.1], [0.3, 0.7]]})
        assert coin.loglik({"Y": np.zeros(21_000, int)}) == pytest.approx(21_000 * np.log(0.6))

    def test_sampling_and_fitting(self):
        normal = sc.Model.from_dict({"parameters": {"mu": 3}, "nodes": {"Y": {"cpd": "Normal(mu, 1)"}}})
        data = normal.sample(100, seed=0)
        assert normal.fit(data).values["mu"] == pytest.approx(data["Y"].mean(), rel=1e-6)

    def test_a_kalman_batch(self):
        found = walk("Normal(X, 1)").loglik({"Y": np.zeros(64)}, [1] * 64)
        assert found == pytest.approx(-32 * np.log(4 * np.pi))

    @pytest.mark.parametrize("options", [{}, {"particles": 2000, "seed": 0}])
    def test_an_estimated_filter(self, options):
        found = walk("Laplace(X, 1)").loglik({"Y": [0.0]}, **options)
        assert found == pytest.approx(np.log(np.exp(0.5) * 0.15865525), abs=0.05)

    @pytest.mark.parametrize("options", [{}, {"method": "importance", "samples": 1000, "seed": 0}])
    def test_an_estimated_query(self, options):
        pair = model(X={"cpd": "Beta(2, 2)"}, Y={"parents": ["X"], "cpd": "Binomial(4, X)"})
        assert pair.query("X", {"Y": 3}, **options)["X"].mean == pytest.approx(5 / 8, abs=0.03)

    def test_naming_the_native_backend_is_an_error(self):
        with pytest.raises(sc.Error, match=r"needs llvmlite 0\.50.*Leave `backend` out"):
            sc.load("umbrella").loglik({"Umbrella": ["yes"]}, backend="native")


def test_another_version_is_not_used(monkeypatch):
    assert can_compile.__wrapped__()
    monkeypatch.setattr(llvmlite, "__version__", "0.45.1")
    assert not can_compile.__wrapped__()


@pytest.mark.slow
def test_only_native_code_imports_llvmlite():
    script = """
import importlib, pkgutil, sys
sys.modules["llvmlite"] = None
import symbcpd
for module in pkgutil.walk_packages(symbcpd.__path__, "symbcpd."):
    if not module.name.endswith(("llvm.jit", ".native", "formulas.builtin", "__main__")):
        importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
