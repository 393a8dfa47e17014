"""Steps that look like proofs and are none. Each is put to the checker directly, with no search."""

import dataclasses
import json
from pathlib import Path

import pytest
import sympy as sp

from symbcpd import proof
from symbcpd.proof.checker.proofs import follow
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.steps import RULES
from symbcpd.report.proofs import TITLES

# Each is a false claim, the steps for its integrals and sums, and what the checker says.
FORGERIES = {
    "an antiderivative across a pole": (
        "Integral(1/x^2, (x, -1, 1)) == -2",
        ["antiderivative; -1/x"],
        "x != 0",
    ),
    "an antiderivative with a jump": (
        "Integral(0, (x, -1, 1)) == 2",
        ["antiderivative; sign(x)"],
        "!= 0",
    ),
    "an antiderivative with a corner": (
        "Integral(1, (x, -1, 1)) == 0",
        ["antiderivative; Abs(x)"],
        "> 0",
    ),
    "a wrong antiderivative": ("Integral(x, (x, 0, 1)) == 1", ["antiderivative; x^2"], "normal forms"),
    "a principal value": ("Integral(x, (x, -oo, oo)) == 0", ["antiderivative; x^2/2"], "no finite limit"),
    "a limit that does not exist": (
        "Integral(cos(x), (x, 0, oo)) == 0",
        ["antiderivative; sin(x)"],
        "cancel",
    ),
    "a substitution that turns back": (
        "Integral(1, (x, 1, 1 + 0)) == 2",
        ["substitute; t; t^2; -1; 1; 2; t"],
        "> 0",
    ),
    "a substitution that misses an end": (
        "Integral(exp(-x), (x, 1, oo)) == 1",
        ["substitute; t; t; 0; oo; 1; exp(-t)", "gamma_integral; 1; 1; 0"],
        "normal forms",
    ),
    "the variable taken for a constant": (
        "Integral(x, (x, 0, 1)) == x",
        ["linear; x1; 1", "antiderivative; x1"],
        "in scope",
    ),
    "a new variable that captures an old one": (
        "Integral(a, (x, 0, 1)) == 1/2",
        ["substitute; a; a; 0; 1; 1; a", "antiderivative; a^2/2"],
        "already in use",
    ),
    "divergent parts that cancel": (
        "Integral(0, (x, 1, oo)) == 1",
        ["linear; 1; 1/x; -1; 1/x", "antiderivative; log(x)", "antiderivative; log(x) + 1"],
        "no finite limit",
    ),
    "a divergent part times zero": ("0*Integral(1/x, (x, 1, oo)) == 0", [], "no such rule"),
    "Gamma at a negative argument": (
        "Integral(x^(-3/2)*exp(-x), (x, 0, oo)) == gamma(-1/2)",
        ["gamma_integral; 1; -1/2; 0"],
        "-1/2 > 0",
    ),
    "Beta at a negative argument": (
        "Integral(x^(-3/2), (x, 0, 1)) == -2",
        ["beta_integral; 1; -1/2; 1; 0; 0"],
        "-1/2 > 0",
    ),
    "the Gaussian on half the line": (
        "Integral(exp(-x^2/2), (x, 0, oo)) == sqrt(2*pi)",
        ["gaussian_integral; 1"],
        "normal forms",
    ),
    "a geometric series past its radius": (
        "Sum(2^k, (k, 0, oo)) == -1",
        ["binomial_series; 1; 2; 1; 0"],
        "2 < 1",
    ),
    "zeta at -1": ("Sum(k, (k, 1, oo)) == -1/12", ["zeta_series; 1; -1"], "-1 > 1"),
    "a telescope whose end oscillates": (
        "Sum((-1)^k, (k, 0, oo)) == 1/2",
        ["telescope; -(-1)^k/2"],
        "normal forms",
    ),
    "a telescope across a pole": (
        "Sum(1/((k - 3)*(k - 2)), (k, 0, 9)) == -10/21",
        ["telescope; -1/(k - 3)"],
        "!= 0",
    ),
    "an index shifted by a half": ("Sum(k, (k, 0, 1)) == 2", ["reindex; 1; 1/2"], "integer"),
    "Fubini on a body of both signs": (
        "Integral((x^2 - y^2)/(x^2 + y^2)^2, (x, 0, 1), (y, 0, 1)) == pi/4",
        ["swap"],
        ">= 0",
    ),
    "Fubini under a parabola": ("Integral(1, (x, 0, y^2), (y, 0, 1)) == 1", ["swap"], "in scope"),
    "an alternating series taken outside": (
        "Integral(Sum((-1)^k*exp(-k*x)*k, (k, 1, oo)), (x, 0, oo)) == 0",
        ["swap"],
        ">= 0",
    ),
    "a bound that is too small": (
        "Integral(Sum((-1)^k*x^k, (k, 0, oo)), (x, 0, 1)) == 0",
        ["swap; x^k/2^k"],
        "cannot show",
    ),
    "an odd function that diverges": (
        "Integral(x/(1 + x^2), (x, -oo, oo)) == 0",
        ["reflect; 0; -x"],
        "converge",
    ),
    "a principal value by folding": ("Integral(1/x, (x, -1, 1)) == 0", ["reflect; 0; -x"], "converge"),
    "a fold off centre": ("Integral(x, (x, -1, 2)) == 0", ["reflect; 0; -x"], "normal forms"),
    "a shift by less than a period": (
        "Integral(sin(x), (x, 0, pi)) == 0",
        ["rotate; 0; -pi/2"],
        "normal forms",
    ),
    "polar coordinates on a square": ("Integral(1, (x, 0, 1), (y, 0, 1)) == pi/4", ["polar; r; t"], "normal"),
    "polar coordinates with both signs": (
        "Integral(x, (x, -oo, oo), (y, -oo, oo)) == 0",
        ["polar; r; t"],
        ">= 0",
    ),
    "a derivative at a kink": ("Subs(Derivative(Abs(x), x), x, 0) == 1", ["chain; x > 0"], "0 > 0"),
    "a derivative of one point": ("Subs(Derivative(Abs(x), x), x, 0) == 1", ["chain; x >= 0"], "strict"),
    "a limit from the wrong side": ('Limit(sign(x), x, 0, "-") == 1', ["asymptotics; x > 0"], "0 > 0"),
    "one side for both": ('Limit(sign(x), x, 0, "+-") == 1', ["asymptotics"], "both sides"),
    "sides that differ": (
        'Limit(sign(x), x, 0, "+-") == 1',
        ["sides", "asymptotics", "asymptotics"],
        "normal",
    ),
    "a product that starts wrongly": ("Product(2, (k, 1, 3)) == 16", ["induction; 2^k"], "normal forms"),
    "the logarithm of a negative factor": ("Product(-1, (k, 1, 2)) == 1", ["logarithm", "listing"], "-1 > 0"),
    "a hypergeometric series past its radius": (
        "Sum((-2)^k, (k, 0, oo)) == 1/3",
        ["hypergeometric_series; 1; hyper([1], [], -2)"],
        "-2 > -1",
    ),
    "a mirror for an odd function": ("Integral(x*exp(-x^2), (x, 0, oo)) == 0", ["mirror"], "normal forms"),
    "an enclosure that is too low": (
        "Integral(exp(-x^4), (x, 0, oo)) < 0.9",
        ["enclose; 15; 0.8; 0.89"],
        "within the bounds",
    ),
    "a sum's rule on an integral": ("Integral(1, (x, 0, 1)) == 2", ["listing"], "no such rule"),
}


def moves(*lines):
    return [(name, tuple(given)) for name, *given in (line.split("; ") for line in lines)]


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_step_is_refused(name):
    claim, lines, cause = FORGERIES[name]
    with pytest.raises(proof.CertificateError, match=r"step \d+ fails") as refusal:
        follow(claim, (), "proved", moves("evaluate", *lines, "algebra"))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("claim", "assumptions", "verdict", "lines"),
    [
        ("1 == 2", ("x > 0", "x < 0"), "proved", ["witness; x; 1", "algebra"]),
        ("1 == 2", ("x > 0", "x < 0"), "proved", ["algebra"]),
        ("x > 0", ("x > 1",), "refuted", ["witness; x; -1", "contrary", "algebra"]),
        ("x^2 > 0", (), "proved", ["cases; x", "algebra", "algebra"]),
        ("x >= 1", ("x > 0",), "proved", ["witness; x; 1", "monotone; x; 0; t", "algebra", "algebra"]),
        ("Integral(1/x^2, (x, 1, oo)) == 1", (), "refuted", ["diverges; 1; oo; -1; 0"]),
        ("Integral(1/x^2, (x, 1, oo)) == 1", (), "refuted", ["diverges; 0; 1; 1; 0"]),
        ("Integral(x/x, (x, -1, 1)) == 2", (), "refuted", ["undefined; 0; 0; -1; 1; 1"]),
        ("Piecewise((1/0, 1 > 2), (1, True)) == 1", (), "refuted", ["undefined; 0"]),
        ("1 == 1", (), "proved", ["algebra", "algebra"]),
        ("atan(2) + atan(3) == 11*pi/4", (), "proved", ["angles; 1"]),
        ("1 == 2", (), "proved", ["granted; 1 > 2", "algebra", "algebra"]),
        ("Limit(sin(x)/x, x, 0) == 1", (), "refuted", ["undefined; 0; 0; 1"]),
        ("1 == 1", (), "undecided", ["algebra"]),
    ],
)
def test_a_forged_argument_is_refused(claim, assumptions, verdict, lines):
    with pytest.raises(proof.CertificateError):
        follow(claim, assumptions, verdict, moves(*lines))


def test_steps_written_by_hand_are_accepted():
    lines = ["evaluate", "antiderivative; -x*exp(-x); 1; exp(-x)", "gamma_integral; 1; 1; 0", "algebra"]
    found = follow("Integral(x*exp(-x), (x, 0, oo)) == 1", (), "proved", moves(*lines))
    assert [step.depth for step in found.steps] == [0, 1, 2, 1]


def test_a_proof_edited_to_say_two_and_a_half_fails():
    claim = "Integral({}*w*p*exp(-(x - s)^2/(2*w^2))/(2*pi*w^2), (x, -oo, oo)) == p"
    right, wrong = (proof.prove(claim.format(factor), ["w > 0"]) for factor in ("sqrt(2*pi)", "2.5"))
    assert (right.verdict, wrong.verdict) == ("proved", "refuted")

    def check(stated):
        proof.verified(json.dumps(proof.certificate(stated)).encode())

    check(right)
    check(wrong)
    step = dataclasses.replace(right.steps[2], outcome=read("5/2"))
    for edited in (
        dataclasses.replace(right, claim=wrong.claim),
        dataclasses.replace(right, steps=(*right.steps[:2], step, *right.steps[3:])),
        dataclasses.replace(wrong, verdict="proved"),
        dataclasses.replace(wrong, counterexample={**wrong.counterexample, "p": sp.S.Zero}),
    ):
        with pytest.raises(proof.CertificateError):
            check(edited)


def test_each_rule_has_a_title_and_a_line_in_the_manual():
    pages = (Path(__file__).parents[2] / "docs" / name for name in ("proofs.md", "arrays.md"))
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    with pytest.raises(proof.CertificateError):  # which loads the rules for arrays
        follow("m == m", ("vector(m, n)",), "proved", [])
    assert set(TITLES) == set(RULES)
    assert [name for name in RULES if f"`{name}`" not in manual] == []
