"""Pairs of counts: the short sum, a family against its own formula, and the variation of multinomials."""

import math
import pickle
from fractions import Fraction
from itertools import product

import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.divergence.vectors import variation
from tests.divergence.test_measures import assert_encloses, measured
from tests.oracles import measures as oracle
from tests.oracles.measures import law, mp
from tests.searches.measures import MEASURES, text_of


@pytest.mark.parametrize(("name", "order"), MEASURES)
@pytest.mark.parametrize(
    ("p", "q"),
    [
        (("Hypergeometric", 50, 40, 35), ("BetaBinomial", 36, "1e-30", "1e-25")),
        (("Binomial", 40, "0.3"), ("Binomial", 40, "0.30001")),
        (("Bernoulli", "1e-20"), ("Poisson", "1e-5")),
        (("BetaBinomial", 12, 2, "0.5"), ("NegativeBinomial", "0.1", "0.9")),
    ],
)
def test_counts_that_share_few_values(name, order, p, q):
    with mp.workdps(80):
        truth = oracle.divergence(name, law(*p), law(*q), order)
        assert_encloses(measured(name, order, text_of(*p), text_of(*q)), truth)


def test_counts_with_extreme_arguments():
    found = sc.renyi("Bernoulli(0.5)", "Binomial(2, 1 - 1e-200)", 2)
    assert_encloses(found, 400 * mp.log(10) - mp.log(4))
    rare = mp.mpf(3) / 10**12  # the chance that one marked item is among three
    assert_encloses(sc.total_variation("Hypergeometric(10^12, 1, 3)", "Bernoulli(0)"), rare)


def test_a_short_sum_keeps_its_formula_and_its_reason():
    found = pickle.loads(pickle.dumps(sc.total_variation("Bernoulli(0.25)", "Binomial(2, 0.5)", seconds=0.5)))
    assert (found.guarantee, found.expr) == ("exact", sp.S.Half)
    assert sc.kl("Binomial(50, 0.5)", "Geometric(0.1)").reason == "p has mass at 0, where q has none"
    assert "from 6 to oo" in sc.kl("Poisson(1)", "Binomial(5, 0.5)").reason
    assert sc.hellinger("Hypergeometric(90, 40, 50)", "Hypergeometric(90, 50, 40)").value == 0


NEGATIVE = "gamma(k + 1.37)/(gamma(1.37)*factorial(k))*0.4^1.37*0.6^k"
OWN_FORMULAS = [
    ("NegativeBinomial(1.37, 0.4)", f"Mass({NEGATIVE}, k, 0, oo)"),
    ("NegativeBinomial(3, 0.4)", "Mass((k^2 + 3*k + 2)*0.032*0.6^k, k, 0, oo)"),
    ("NegativeBinomial(0.5, 0.2)", "Mass(binomial(2*k, k)/4^k*sqrt(0.2)*0.8^k, k, 0, oo)"),
    ("NegativeBinomial(r, p)", "Mass(binomial(k + r - 1, k)*p^r*(1 - p)^k, k, 0, oo)"),
    ("NegativeBinomial(1.37, 0.4)", f"Mass(Piecewise((0.4^1.37, k < 1), ({NEGATIVE}, True)), k, 0, oo)"),
    ("Truncated(NegativeBinomial(1.37, 0.4), 1, oo)", f"Mass({NEGATIVE}/(1 - 0.4^1.37), k, 1, oo)"),
    (
        "Mixture([0.3, 0.7], [Poisson(2), NegativeBinomial(1.37, 0.4)])",
        f"Mass(0.3*2^k*exp(-2)/factorial(k) + 0.7*{NEGATIVE}, k, 0, oo)",
    ),
    ("Poisson(r)", "Mass(r^k*exp(-r)/factorial(k), k, 0, oo)"),
    ("BetaBinomial(50, 1.5, 2.3)", "Mass(binomial(50, k)*beta(k + 1.5, 52.3 - k)/beta(1.5, 2.3), k, 0, 50)"),
    ("BetaBinomial(50, 2, 1)", "Mass((k + 1)/1326, k, 0, 50)"),
    ("Hypergeometric(100, 70, 60)", "Mass(binomial(70, k)*binomial(30, 60 - k)/binomial(100, 60), k, 0, 70)"),
    ("Binomial(50, 0.2)", "Mass(binomial(50, k)*0.2^k*0.8^(50 - k), k, 0, oo)"),
    ("Beta(0.5, 0.5)", "Density(1/(pi*sqrt(x - x^2)), x, 0, 1)"),
]


@pytest.mark.parametrize(("family", "formula"), OWN_FORMULAS)
def test_a_family_is_exactly_its_own_formula(family, formula):
    for found in (sc.kl(family, formula), sc.total_variation(formula, family)):
        assert (found.value, found.guarantee) == (0, "exact")


def test_a_formula_that_is_only_near_a_family_is_not_taken_for_it():
    r = "(3 + 1e-45)"  # nearer than the balls that rule out most pairs can tell
    formula = f"Mass(exp(loggamma(k + {r}) - loggamma({r}) - loggamma(k + 1) - (k + {r})*log(2)), k, 0, oo)"
    with mp.workdps(110):
        near = law("NegativeBinomial", 3 + mp.mpf("1e-45"), 0.5)
        truth = oracle.divergence("total_variation", law("NegativeBinomial", 3, 0.5), near)
        assert_encloses(sc.total_variation("NegativeBinomial(3, 0.5)", formula, digits=10), truth, 10)


def multinomial(trials, row):
    return f"Multinomial({trials}, [{', '.join(row)}])"


def by_enumeration(trials, p, q):
    total = Fraction(0)
    for first in product(range(trials + 1), repeat=len(p) - 1):
        if (last := trials - sum(first)) >= 0:
            counts = (*first, last)
            a, b = (math.prod(Fraction(x) ** k for x, k in zip(row, counts, strict=True)) for row in (p, q))
            total += abs(a - b) * (math.factorial(trials) // math.prod(map(math.factorial, counts)))
    return mp.mpf(total.numerator) / total.denominator / 2


@pytest.mark.parametrize(
    ("trials", "p", "q"),
    [
        (30, ["0.2", "0.3", "0.5"], [f"0.2{'0' * 40}1", f"0.2{'9' * 41}", "0.5"]),
        (8, ["0.1", "0.2", "0.3", "0.4"], ["0.2", "0.1", "0.4", "0.3"]),  # with ties
        (6, ["0.1", "0.2", "0.7", "0", "0"], ["0.2", "0.4", "0", "0.4", "0"]),
        (300, ["0.001", "0.999"], ["0.002", "0.998"]),
        (400, ["0.01", "0.99"], ["0.99", "0.01"]),
    ],
)
def test_the_total_variation_of_multinomials(trials, p, q):
    found = sc.total_variation(multinomial(trials, p), multinomial(trials, q))
    assert_encloses(found, by_enumeration(trials, p, q))


@pytest.mark.parametrize("step", ["1e-400", pytest.param("1e-3", marks=pytest.mark.slow), "0.09"])
def test_the_fourier_series_agrees_with_the_sum(step, monkeypatch):
    p, q = (
        multinomial(60, ["0.1", "0.4", "0.5"]),
        multinomial(60, [f"0.1 - {step}", f"0.4 + 3*{step}", f"0.5 - 2*{step}"]),
    )
    summed = sc.total_variation(p, q)
    monkeypatch.setattr(variation, "_MOST_WORK", 100)
    found = sc.total_variation(p, q)
    assert found.guarantee == "estimated" and found.digits >= 4
    assert abs(found.value - summed.value) <= found.error


def test_near_multinomials_of_many_trials_meet_their_normal_limit():
    q = multinomial(10**9, [f"0.1 + ({at} - 4.5)*1e-12" for at in range(10)])
    found = sc.total_variation(multinomial(10**9, ["0.1"] * 10), q)
    assert found.digits >= 4 and float(found) == pytest.approx(math.sqrt(825e-15 / 2 / math.pi), rel=1e-5)
