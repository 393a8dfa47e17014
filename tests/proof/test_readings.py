"""The claim that is decided is the one that was meant: its constants, symbols and names."""

import hashlib
import json
import math
import subprocess
import sys

import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.proof import certificate, verified
from symbcpd.proof.as_typed import DisagreementError, truth_at
from symbcpd.proof.checker import facts
from symbcpd.symbolic.parser import parse_tree
from symbcpd.symbolic.writing import Writer

C = "(log(1 + 1e-10) - 5e-11)"  # 5e-11 - 5e-21 + ..., which SymPy takes to be negative


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        (f"sqrt({C}^2) < 0", "refuted"),
        (f"sqrt({C}^2) >= 0", "proved"),
        (f"Abs(x*{C}) <= 0", "refuted"),
        (f"Max({C}, 0, -1) > 0", "proved"),
        ("sign(log(1 + 2^-60) - 2^-61) == 1", "proved"),
        ("floor(log(tanh(109))) == -1", "proved"),
        ("Abs(tanh(loggamma(999999))) < 1", "proved"),
        ("exp(2/(1e30*log(2) - log(3))) > 1", "proved"),
        ("exp(1)^(2/(1e30*log(2) - log(3))) > 1", "proved"),
        ("exp(2/(log(2) - 1/7e30)) < 1", "refuted"),
    ],
)
def test_a_sign_comes_from_balls(claim, verdict):
    assert sc.prove(claim, seconds=60).verdict == verdict


def test_a_coefficient_has_its_true_sign():
    found = sc.normalise(f"exp(-x^2)*sqrt({C}^2)", "x").coefficient
    assert float(found.evalf(30)) == pytest.approx(1 / (math.sqrt(math.pi) * 4.9999999995e-11), rel=1e-12)


@pytest.fixture
def misjudging(monkeypatch):
    """Gives the checker the opposite sign for every constant that it encloses."""
    right = facts._constant_signs
    return lambda: monkeypatch.setattr(facts, "_constant_signs", lambda c: frozenset(-s for s in right(c)))


@pytest.mark.parametrize(
    "claim",
    [
        "pi < 3",
        "pi > 3",
        "exp(x)*(pi - 3) < 0",
        "Sum(pi - k, (k, 1, 2)) < 3",
        "Integral(pi - x, (x, 0, 1)) < 2",
        sp.Lt(sp.pi, 3, evaluate=False),
    ],
    ids=str,
)
def test_a_fault_in_the_checker_is_caught_by_the_claim_as_typed(claim, misjudging):
    misjudging()
    with pytest.raises(DisagreementError, match="fault in symbcpd"):
        sc.prove(claim, seconds=60)


def test_a_fault_in_writing_an_object_is_caught(monkeypatch):
    monkeypatch.setattr(Writer, "_print_Relational", lambda *_: "pi > 3")
    with pytest.raises(DisagreementError):
        sc.prove(sp.Lt(sp.pi, 3, evaluate=False))


def test_a_false_certificate_fails_even_where_the_checker_errs(misjudging):
    forged = certificate(sc.prove("pi > 3")) | {"claim": "pi < 3"}
    with pytest.raises(sc.Error, match="step 1 fails"):
        verified(json.dumps(forged).encode())
    misjudging()
    with pytest.raises(sc.Error, match="ball arithmetic shows that it is false"):
        verified(json.dumps(forged).encode())


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("x/x == 1", False),
        ("sqrt(x - 1) >= 0 or x == 0", False),
        ("Piecewise((1/x, x != 0), (0, True)) == 0", True),
        ("x^0 == 1 and integer(x)", True),
        ("sin(1)^2 + cos(1)^2 == 1", None),
        ("Integral(exp(-t), (t, 0, oo)) > 0", None),
        ("Integral(log(t - 1), (t, x, x)) == 0", None),
    ],
)
def test_the_claim_as_typed_at_zero(claim, expected):
    assert truth_at(parse_tree(claim), {"x": parse_tree("0")}) is expected


def test_a_stored_step_may_arrange_its_terms_otherwise():
    stored = {
        "format": "symbcpd proof",
        "version": 1,
        "claim": "-(pi - 3.1415926) < 0",
        "assumptions": [],
        "verdict": "proved",
        "counterexample": None,
        "steps": [
            {"rule": "algebra", "depth": 0, "given": [], "before": "", "after": "True", "conditions": []}
        ],
    }

    def signed(before):
        stored["steps"][0]["before"] = before
        return json.dumps(
            stored | {"digest": hashlib.sha256(json.dumps(stored).encode()).hexdigest()}
        ).encode()

    assert verified(signed("-(pi - 15707963/5000000) < 0")).verdict == "proved"
    with pytest.raises(sc.Error, match="'before'"):
        verified(signed("-(pi - 3.1415925) < 0"))


@pytest.mark.parametrize(
    ("declared", "relation"),
    [
        ({"extended_positive": True}, sp.Gt),
        ({"zero": False}, sp.Ne),
        ({"positive": False}, sp.Le),
        ({"nonnegative": False}, sp.Lt),
        ({"odd": True}, sp.Ne),
    ],
)
def test_a_symbol_keeps_its_assumptions(declared, relation):
    assert sc.prove(relation(sp.Symbol("z", **declared), 0, evaluate=False)).verdict == "proved"


def test_a_counterexample_is_not_whole_if_the_symbol_is_not():
    proof = sc.prove(sp.Lt(sp.Symbol("z", integer=False), 0, evaluate=False))
    assert proof.verdict == "refuted" and not proof.counterexample["z"].is_integer


@pytest.mark.parametrize(
    "declared", [{"prime": False}, {"rational": False}, {"real": False}, {"complex": True}]
)
def test_an_assumption_that_no_formula_says_is_refused(declared):
    with pytest.raises(sc.FormulaError, match="z is"):
        sc.prove(sp.Ge(sp.Symbol("z", **declared) ** 2, 0, evaluate=False))


def test_two_symbols_of_one_name_are_two():
    x, other = sp.Symbol("x"), sp.Symbol("x", positive=True)
    integral = sp.Integral(other * x, (other, 0, 1))
    assert sc.prove(sp.Eq(integral, sp.Rational(1, 3), evaluate=False)).verdict == "refuted"
    assert sc.prove(sp.Eq(integral, x / 2, evaluate=False)).verdict == "proved"
    assert sc.normalise(sp.exp(-other * x), x, 0).coefficient == other
    with pytest.raises(sc.FormulaError, match="two different symbols"):
        sc.prove(sp.Gt(x * other, 0, evaluate=False), ["x > 1"])
    with pytest.raises(sc.ModelError, match="two different symbols"):
        sc.kl(sp.exp(-((x - other) ** 2)), "Normal(0, 1)")


@pytest.mark.parametrize(
    ("claim", "assume", "name", "constant"),
    [
        ("Integral(e^(-x^2/2), (x, -oo, oo)) == sqrt(2*pi)", [], "e", "exp(1)"),
        ("log(x) > 1", ["x > E"], "E", "exp(1)"),
        ("Integral(exp(-x), (x, 0, inf)) == 1", [], "inf", "oo"),
        ("sin(Pi) == 0", [], "Pi", "pi"),
    ],
)
def test_a_name_like_a_constant_refutes_nothing(claim, assume, name, constant):
    proof = sc.prove(claim, assume, seconds=60)
    assert (proof.verdict, proof.correction.verdict) == ("undecided", "proved")
    assert f"Write {constant} for" in proof.reason and f"`{name}`" in proof.reason


@pytest.mark.parametrize(("claim", "assume"), [("`e` > 2.5", []), ("e < 1/2", ["0 < e < 1"]), ("e == 5", [])])
def test_such_a_name_refutes_where_the_constant_cannot_be_right(claim, assume):
    assert sc.prove(claim, assume).verdict == "refuted"


def test_eulers_constant():
    assert (
        sc.prove("Integral(x*exp(-x - exp(-x)), (x, -oo, oo)) == EulerGamma", seconds=60).verdict == "proved"
    )


@pytest.mark.slow
def test_a_convergent_integral_is_not_said_to_diverge():
    # The double Pareto lognormal density, up to a factor. Each erfc is 1 - erf, whose parts diverge.
    body = "x^(-a - 1)*erfc((a - log(x))/sqrt(2)) + x^(b - 1)*erfc((b + log(x))/sqrt(2))"
    assert sc.prove(f"Integral({body}, (x, 0, oo)) < oo", assume=["a > 0", "b > 0"]).verdict == "proved"


@pytest.mark.slow
def test_a_huge_power_in_the_search_is_no_error():
    claim = "Integral(c*x^(c - 1)*exp(-x^c)/(exp(-a^c) - exp(-b^c)), (x, a, b)) == 1"
    assert sc.prove(claim, ["0 <= a < b", "c > 0"], seconds=60).verdict != "refuted"


THREADS = """
import sys, symbcpd as sc
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
claim = "Integral(exp(-x^2/({0}*s^2)), (x, -oo, oo)) == sqrt({0}*pi)*s".format
proofs = ThreadPoolExecutor(4).map(lambda i: sc.prove(claim(i), ["s > 0"], seconds=200), range(2, 150))
assert {proof.verdict for proof in proofs} == {"proved"}
"""


@pytest.mark.slow
def test_proofs_in_threads():
    subprocess.run([sys.executable, "-c", THREADS], timeout=300, check=True)


def test_a_claim_prints_though_floats_would_divide_by_zero():
    proof = sc.prove("exp(1/log((pi/5 + atanh(6/13))/1.1275829457735222251443660208782)) - 1 <= 0")
    assert "atanh(6/13)" in str(proof) and "atanh" in proof._repr_markdown_()
    assert "not real" not in str(proof)
