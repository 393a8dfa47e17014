"""A few cases of each fuzzer, and what its long runs have found."""

import time
from contextlib import suppress
from decimal import Decimal
from random import Random

import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.symbolic.reader import parse
from tests.fuzz.inputs import GENERATORS
from tests.fuzz.readers import is_accepted


@pytest.mark.parametrize(("parser", "cases"), [("formulas", 80), ("certificates", 40), ("networks", 120)])
def test_only_our_errors_come_out(parser, cases, tmp_path):
    accepted = [is_accepted(*GENERATORS[parser](Random(f"0 {at}")), tmp_path) for at in range(1, cases + 1)]
    assert 0 < sum(accepted) < cases


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Abs(erfc(Sum(pi, (x, 1/3, oo))))", "belongs in claims"),
        ("polygamma(999999, erfc(1))", "order is limited"),
        ("Piecewise((1e-400, x < 1), (x, True))^1e999", "20,000 digits"),
        ("tanh(cosh(x^1999))", "power past the limit"),
        ("sinh(-1 >= erf(log(-2.5)))", "not a finite real"),
        ("sin(x + log(y, asin(-2.5)))", "not a finite real"),
        ("binomial(csc(-1)^exp(40), 1e-400)", "not a finite real"),
        ("gamma(csc(-1)^exp(400))", "not a finite real"),
        ("csc(-1)^exp(400)", "not a finite real"),
        ("log(gamma(csch(1e999)))", "20,000 digits"),
        ("x*v[1e5000]", "larger than any array"),
        ("[1, 2][1e5000]", "no entry 1.0+e.5000"),
        (" + ".join(f"(x{at} > 0)" for at in range(11)).join(["(", " > 3)*2"]), "1,024 cases"),
    ],
    ids=lambda text: text[:30],
)
def test_formulas_that_are_refused(text, cause):
    with pytest.raises(sc.Error, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1/log(1 + 1e-200)", 1e200),
        ("zeta(tanh(199))*exp(-398)", -0.5),
        ("acos(-2.5^-1e-400)", 3.141592653589793),
        ("log(binomial(loggamma(3.5), 1999)^2)", -36.604146),
        ("factorial(Piecewise((N < V, -1 < (-1 == N)), (1999, True)) >= a)", 1),
        ("zeta(erfc(1e-400))*1e-400", -0.886226925),
        ("polygamma(40, 1999)*1999^40/factorial(39)", -1.01003919),
        ("Min(erfc(-2.5^1999), 1)", 1),
        ("sqrt(1 - 1e-2400)", 1),
        ("Piecewise((0.5, N > 0), (2, True))^1e-400 + (N > 2)", 1),
        ("binomial(1e-400, 1999)*1999e400", 1),
        ("1 + (N == csc(oo))", 1),
        ("floor(csch(sin(1e-400)) + (N - K >= (V >= 1/3))) - 1e400", 0),  # csch(sin(x)) = 1/x + x^3/15 + ...
        ("gamma(Max(sin(erf(1/3)), atanh(binomial(-1, 999999))))", 2.51071626),
        ("binomial(-3, 999997)", -499998500001),
        ("binomial(-500, 101) / binomial(600, 101)", -1),
        ("1/binomial((N == oo) == (a < V), 0)", 1),
    ],
    ids=str,
)
def test_formulas_that_have_a_value(text, value):
    found = parse(text)
    assert float(found.subs(dict.fromkeys(found.free_symbols, 1))) == pytest.approx(value, rel=1e-6)


def test_a_comparison_that_no_precision_decides_is_left_open():
    assert parse("2*(zeta(1999) < 2) + (tanh(333333) == 1)").has(sp.Eq)


def test_a_root_of_huge_order_that_only_real_parents_reveal(tmp_path):
    chance = "0.5^Piecewise((2, C < C), (1e-400, True))"
    assert is_accepted("node", {"states": 2, "cpd": [chance, f"1 - {chance}"]}, tmp_path)


@pytest.mark.parametrize(
    ("reader", "content", "accepted"),
    [
        ("node", {"cpd": "Logistic(ceiling(log(2 - 1e999, atan2(v[A], 1))), 1)"}, False),
        ("formula", "floor(csch(sin(1e-999))^3*exp(4000) + (N - K >= (V >= 1/3)))", False),
        ("formula", "cot(0 >= loggamma(-2.5))", True),
        (
            "formula",
            "log(erfc(cot(0.5)), coth(40 + 1e30)) == atanh(Piecewise((u < 1, coth(2) < 9), (V, True)))",
            True,
        ),
    ],
    ids=str,
)
def test_constants_that_are_out_of_reach(reader, content, accepted, tmp_path):
    assert is_accepted(reader, content, tmp_path) == accepted


@pytest.mark.parametrize("top", ["-1", "-5000", "pi", "1/3", "-sqrt(2)", "999999"])
def test_a_long_binomial_coefficient_is_never_multiplied_out(top):
    started = time.process_time()
    with suppress(sc.Error):
        parse(f"gamma(Max(sin(erf(1/3)), atanh(binomial({top}, 99999))))").doit()
    assert time.process_time() - started < 3


def test_a_claim_with_comparisons_that_sympy_cannot_untangle():
    indicator = "(Piecewise((2, integer(4) < v), (a, True)) < 1)"
    assert [sc.prove(f"{indicator} + 1 > {bound}").verdict for bound in (0, 1)] == ["proved", "refuted"]


@pytest.mark.parametrize(
    "node",
    [
        {"cpd": "Binomial(csch(binomial(Lt(0, u), 1e30)), 1)"},
        {"states": 2, "cpd": ["gamma(C >= oo^oo)", "1 - gamma(C >= oo^oo)"]},
        *({"states": [1, Decimal(state)], "cpd": [0.5, 0.5]} for state in ("1e9992", "1e-9992")),
        {"cpd": "Normal(Piecewise((1, v[A] < gamma(log(-a))), (2, True)), 1)"},
        {"states": ["\ud800", 0.5], "cpd": [0.5, 0.5]},
    ],
    ids=ascii,
)
def test_nodes_that_are_refused(node, tmp_path):
    assert not is_accepted("node", node, tmp_path)
