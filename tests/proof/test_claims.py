import json
from pathlib import Path
from unittest import mock

import pytest
import sympy as sp

from symbcpd import proof
from symbcpd.errors import Error

CASES = Path(__file__).parents[1] / "cases"


def from_json(name):
    cases = json.loads((CASES / name).read_text())
    return [pytest.param(case["claim"], case["assume"], case["truth"], id=case["name"]) for case in cases]


def from_lines(name):
    lines = [line for line in (CASES / name).read_text().splitlines() if line and not line.startswith("#")]
    parts = [(line[6:].split("; "), line.startswith("true")) for line in lines]
    return [pytest.param(claim, assume, truth, id=claim[:60]) for (claim, *assume), truth in parts]


@pytest.mark.parametrize(
    ("claim", "assume", "truth"),
    [*from_json("claims.json"), *from_json("textbook_claims.json")],
)
def test_a_claim_is_decided_and_its_certificate_verifies(claim, assume, truth):
    found = proof.prove(claim, assume, seconds=60)
    assert found.verdict == ("proved" if truth else "refuted")
    assert proof.verified(json.dumps(proof.certificate(found)).encode()).steps == found.steps


@pytest.mark.parametrize(("claim", "assume", "truth"), from_lines("more_claims.txt"))
def test_other_forms_and_traps_are_decided(claim, assume, truth):
    assert proof.prove(claim, assume, seconds=60).verdict == ("proved" if truth else "refuted")


BEYOND_THE_RULES = {"irwinhall", "kstwobign", "nchypergeom_wallenius", "rel_breitwigner", "studentized_range"}
BROAD = [*from_lines("calculus_claims.txt"), *from_lines("sum_claims.txt"), *from_json("scipy_claims.json")]


@pytest.mark.parametrize(
    ("claim", "assume", "truth"),
    [
        pytest.param(*case.values, id=case.id, marks=[pytest.mark.slow] * bool(at % 8))
        for at, case in enumerate(BROAD)
        if case.id not in BEYOND_THE_RULES
    ],
)
def test_special_functions_limits_waves_and_products_are_decided(claim, assume, truth):
    with mock.patch("symbcpd.proof.prover.repairs", return_value=[]):  # slow, and no part of a verdict
        assert proof.prove(claim, assume, seconds=60).verdict == ("proved" if truth else "refuted")


@pytest.mark.parametrize(
    ("constant", "low", "high"),
    [(sp.GoldenRatio, 1.618, 1.619), (sp.Catalan, 0.915, 0.916), (sp.TribonacciConstant, 1.839, 1.84)],
    ids=str,
)
def test_sympys_constants_are_not_taken_for_symbols(constant, low, high):
    assert proof.prove(sp.Gt(constant, low, evaluate=False)).verdict == "proved"
    assert proof.prove(sp.Lt(constant, high, evaluate=False)).verdict == "proved"


def test_no_counterexample_breaks_what_a_symbol_is_declared_to_be():
    assert proof.prove(sp.Le(sp.Symbol("z", zero=True), 1, evaluate=False)).verdict == "proved"
    with pytest.raises(Error, match="declared prime"):
        proof.prove(sp.Ge(sp.Symbol("m", prime=True), 2, evaluate=False))
