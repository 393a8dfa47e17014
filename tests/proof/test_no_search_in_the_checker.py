"""Checking a certificate never reaches SymPy's `simplify`, `integrate`, `summation`, `limit` or `solve`."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import sympy as sp
from sympy.core.cache import clear_cache

from symbcpd import proof
from symbcpd.proof.checker.proofs import follow
from symbcpd.quadrature.charts import compare

RELEASED = sorted((Path(__file__).parents[1] / "formats" / "released").glob("*.json"))
SEARCHES = (sp.simplify, sp.Integral.doit, sp.Sum.doit, sp.Limit.doit, sp.solve)


def _forbidden(*args, **keywords):
    raise GeneratorExit("SymPy was asked to search")  # no `except Exception` hides this


@contextmanager
def without_searches():
    """Replacing each function's code reaches every name by which SymPy knows it."""
    clear_cache()
    with pytest.MonkeyPatch.context() as patch:
        for function in SEARCHES:
            patch.setattr(function, "__code__", _forbidden.__code__)
        yield


def test_the_guard_catches_indirect_calls():
    x = sp.Symbol("x")
    for search in (lambda: (sp.sin(x) ** 2 + sp.cos(x) ** 2).equals(1), lambda: sp.integrate(x, x)):
        with without_searches(), pytest.raises(GeneratorExit):
            search()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_stored_certificate(path):
    with without_searches():
        assert proof.verified(path.read_bytes()).verdict == json.loads(path.read_bytes())["verdict"]


def test_an_enclosure_between_two_spellings_of_one_number():
    claim = "Integral(exp(x^3), (x, log(6), log(2) + log(3))) < 1"
    moves = [("evaluate", ()), ("enclose", ("20", "0", "0")), ("algebra", ())]
    with without_searches():
        assert follow(claim, (), "proved", moves).verdict == "proved"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sp.log(6), sp.log(2) + sp.log(3)),
        (sp.log(8) / sp.log(2), sp.Integer(3)),
        (1 / (1 + sp.sqrt(2)), sp.sqrt(2) - 1),
        (sp.gamma(sp.Rational(4, 3)), sp.gamma(sp.Rational(1, 3)) / 3),
    ],
    ids=str,
)
def test_the_integrator_finds_equal_cuts_by_expansion(a, b):
    with without_searches():
        assert compare(a, b) == 0
