import inspect
from importlib import resources

import pytest

import symbcpd as sc

SHARED = [name for name in vars(sc.Kernel) if not name.startswith("_") and hasattr(sc.Model, name)]


def arguments(method):
    return {name: (each.kind, each.default) for name, each in inspect.signature(method).parameters.items()}


@pytest.mark.parametrize("name", SHARED)
def test_a_models_method_takes_what_its_kernels_does(name):
    ours, theirs = arguments(getattr(sc.Model, name)), arguments(getattr(sc.Kernel, name))
    assert set(ours) - set(theirs) <= {"observed", "threads", "backend", "likelihoods"}
    assert {name: ours.get(name) for name in theirs} == theirs


def test_the_package_says_that_it_is_typed():
    assert (resources.files("symbcpd") / "py.typed").is_file()
