"""A new export target is one file, which the API and the command line then offer."""

import importlib
import runpy
import sys
from math import log

import pytest

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.export import targets
from tests.export.running import model, run_python

LISTING = """
from symbcpd.export.library import MARK, ExportTarget, Features

def _print(library, name):
    return [[MARK, *(each.name for each in library.routines), f"{len(library.gradient)} for the gradient"]]

TARGET = ExportTarget(["{}.txt"], _print, Features(autodiff=True))
"""
FUNCTIONAL = '''
"""A dialect that changes no array in place, as one for automatic differentiation would."""
from symbcpd.export.library import ExportTarget
from symbcpd.export.python.function import PythonFunction
from symbcpd.export.python.module import PythonModule

class Function(PythonFunction):
    def store(self, name, index, value):
        return f"{name} = _stored({name}, np.s_[{index}], {value})"

def runtime(np):
    def _stored(array, index, value):
        array = np.array(array)
        array[index] = value
        return array

    def _guarded(attempts, model, data):
        return attempts[-1](model, len(next(iter(data.values()))), data)

class Module(PythonModule):
    function_printer, for_recursions = Function, [runtime]

TARGET = ExportTarget(["{}_functional.py"], Module.print)
'''


@pytest.fixture
def add_target(tmp_path, monkeypatch):
    folder = tmp_path / "targets"
    folder.mkdir()
    monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(folder)])

    def add(name, source):
        (folder / f"{name}.py").write_text(source)
        importlib.invalidate_caches()

    yield add
    for path in folder.glob("*.py"):
        sys.modules.pop(f"{targets.__name__}.{path.stem}", None)


def test_one_file_adds_a_target_to_the_command_line_and_the_errors(add_target, tmp_path):
    add_target("listing", LISTING)
    assert main(["export", "umbrella", "--observed", "Umbrella", "--to", "listing", "-o", str(tmp_path)]) == 0
    lines = (tmp_path / "umbrella.txt").read_text().splitlines()
    assert lines[1:] == ["loglik", "filter", "smooth", "viterbi", "2 for the gradient"]
    with pytest.raises(sc.Error, match="Choose 'c', 'jax', 'listing'"):
        sc.load("umbrella")["Rain"].export("fortran", tmp_path)


def test_one_file_adds_a_python_dialect_with_its_self_test(add_target, tmp_path):
    add_target("functional", FUNCTIONAL)
    chain = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]}
    network = model(S=chain, Y={"states": 2, "parents": ["S"], "cpd": [[0.7, 0.3], [0.4, 0.6]]})
    (path,) = network.compile(["Y"]).export("functional", tmp_path, name="m")
    module = runpy.run_path(str(path))
    module["self_test"]()
    assert path.name == "m_functional.py" and "= _stored(" in path.read_text()
    assert module["loglik"]({"Y": [0, 1]}) == pytest.approx(log(0.35 * 0.33 + 0.2 * 0.54))


@pytest.mark.parametrize("target", ["numpy", pytest.param("jax", marks=pytest.mark.slow)])
def test_a_model_without_hidden_nodes_is_exported(target, tmp_path):
    model({"p": 0.25}, Y={"states": 2, "cpd": ["p", "1 - p"]}).compile(["Y"]).export(
        target, tmp_path, name="m"
    )
    found = run_python(tmp_path, [f"m_{target}"], f"result = m_{target}.loglik({{'Y': np.array([0, 1, 1])}})")
    assert found == pytest.approx(log(0.25 * 0.75**2))
