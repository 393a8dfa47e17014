"""JAX's and PyTorch's own derivatives of exported densities, at round values where branches meet."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.export.running import model

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("target", ["jax", "torch"])]
CASES = {
    "Gamma(a, b)": (1, 1, 2),
    "Beta(a, b)": (1, 1, 0.3),
    "SkewNormal(a, 1, b)": (0, 0, 1),
    "Truncated(Normal(a, b), 0, oo)": (0, 1, 1),
    "Truncated(LogNormal(a, b), 1, oo)": (0, 1, 2),
}


def autodiff(target, cpd, a, b, y, folder):
    library = pytest.importorskip(target)
    (path,) = model({"a": a, "b": b}, Y={"cpd": cpd})["Y"].export(target, folder)
    exported = runpy.run_path(str(path))["log_density"]

    def log_density(values):
        return exported({"Y": np.array([y], float)}, {"a": values[0], "b": values[1]}).sum()

    if target == "jax":
        library.config.update("jax_enable_x64", True)
        return np.asarray(library.grad(log_density)(np.array([a, b], float)))
    log_density(values := library.tensor([a, b], dtype=library.float64, requires_grad=True)).backward()
    return values.grad.numpy()


def by_differences(cpd, a, b, y):
    def loglik(step):
        return model({"a": a + step[0], "b": b + step[1]}, Y={"cpd": cpd}).loglik({"Y": [y]})

    return [(loglik(step) - loglik(-step)) / 2e-6 for step in 1e-6 * np.eye(2)]


@pytest.mark.parametrize("cpd", CASES)
def test_a_derivative_at_round_values(target, cpd, tmp_path):
    found = autodiff(target, cpd, *CASES[cpd], tmp_path)
    assert_allclose(found, by_differences(cpd, *CASES[cpd]), atol=1e-7)


def test_a_numerical_constant_is_not_differentiated(target, tmp_path):
    with pytest.raises(ValueError, match="autodiff cannot follow"):
        autodiff(
            target, "Normalised(exp(a*x - x^4)*Piecewise((2, x < b), (1, True)), x)", 1, 0.3, 1, tmp_path
        )
