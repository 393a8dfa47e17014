"""Closed forms with symbols: each is proved, and right at numbers on both sides of its conditions."""

import pytest
import sympy as sp

import symbcpd as sc
from tests.oracles import measures as oracle
from tests.searches.measures import text_of

# For each family, its arguments as p and as q.
NUMBERS = {
    "Bernoulli": (("3/10",), ("3/5",)),
    "Beta": (("5/2", "3/2"), ("3/4", "3")),
    "Binomial": ((7, "3/10"), (7, "3/5")),
    "Cauchy": (("1/2", "3/2"), ("-1", "3/4")),
    "ChiSquared": (("3",), ("5",)),
    "Exponential": (("3/2",), ("3/4",)),
    "Gamma": (("5/2", "3/2"), ("3/4", "3")),
    "Geometric": (("3/10",), ("3/5",)),
    "Gumbel": (("1/2", "3/2"), ("-1", "2")),
    "HalfNormal": (("3/2",), ("3/4",)),
    "InverseGamma": (("5/2", "3/2"), ("3/4", "3")),
    "Laplace": (("1/2", "3/2"), ("-1", "3/4")),
    "LogNormal": (("1/2", "3/2"), ("-1", "3/4")),
    "Normal": (("1/2", "3/2"), ("-1", "3/4")),
    "Pareto": (("3/2", "7/2"), ("1/8", "3")),
    "Poisson": (("3/2",), ("4",)),
    "StudentT": (("9/2", "1/2", "3/2"), ("3", "0", "1")),
    "Uniform": (("1/4", "3/4"), ("-1", "2")),
    "Weibull": (("3/2", "5/2"), ("3/4", "3")),
}
# What torch.distributions registers, with the pairs that it reaches through a subclass.
IN_TORCH = {
    "Bernoulli": "Poisson",
    "Beta": "Pareto Exponential Gamma ChiSquared Normal Uniform",
    "Exponential": "Beta Pareto Uniform Gamma ChiSquared Gumbel Normal",
    "Gamma": "Beta Pareto Uniform Exponential ChiSquared Gumbel Normal",
    "ChiSquared": "Beta Pareto Uniform Exponential Gamma Gumbel Normal",
    "Gumbel": "Beta Exponential Gamma ChiSquared Pareto Uniform Normal",
    "Laplace": "Beta Exponential Gamma ChiSquared Pareto Uniform Normal",
    "Normal": "Beta Exponential Gamma ChiSquared Pareto Uniform Gumbel Laplace",
    "Pareto": "Beta Uniform Exponential Gamma ChiSquared Normal",
    "Poisson": "Bernoulli Binomial",
    "Uniform": "Beta Exponential Gamma ChiSquared Gumbel Normal Pareto",
}
PAIRS = [(p, q) for p, others in IN_TORCH.items() for q in others.split()]
PAIRS += [(each, each) for each in NUMBERS if each != "StudentT"]


def with_symbols(family, side):
    """The family's text with symbols, and their values."""
    values = {
        f"{'pq'[side]}{at}": each for at, each in enumerate(NUMBERS[family][side]) if isinstance(each, str)
    }
    counts = [each for each in NUMBERS[family][side] if not isinstance(each, str)]
    return text_of(family, *counts, *values), values


def at(found, values):
    return found.expr.subs({each: sp.Rational(values[each.name]) for each in found.expr.free_symbols})


def assert_near(value, truth):
    assert value == sp.oo if truth == oracle.inf else abs(oracle.mp.mpf(str(sp.N(value, 30))) - truth) < 1e-15


def reference(name, p, q, order=None):
    with oracle.mp.workdps(20):
        laws = (
            oracle.law(family, *(sp.N(sp.Rational(each), 30) for each in args)) for family, *args in (p, q)
        )
        return oracle.divergence(name, *laws, order)


@pytest.mark.slow
@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_every_pair_in_torch_has_a_proved_closed_form(p, q):
    (own, values), (other, more) = with_symbols(p, 0), with_symbols(q, 1)
    found, truth = sc.kl(own, other), reference("kl", (p, *NUMBERS[p][0]), (q, *NUMBERS[q][1]))
    assert_near(at(found, values | more), truth)
    assert found.proof is not None or truth == oracle.inf


@pytest.mark.slow
def test_the_pairs_are_all_that_torch_has():
    distributions = pytest.importorskip("torch.distributions")
    classes = {name: getattr(distributions, name.replace("ChiSquared", "Chi2")) for name in NUMBERS}
    general = (distributions.ExponentialFamily, distributions.TransformedDistribution)
    registered = [pair for pair in distributions.kl._KL_REGISTRY if pair[0] not in general]
    for p, own in classes.items():
        for q, other in classes.items():
            if any(issubclass(own, a) and issubclass(other, b) for a, b in registered):
                assert (p, q) in PAIRS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "order", "p", "q", "condition", "values"),
    [
        ("kl", None, ("StudentT", "a", 0, 1), ("Normal", 1, 2), "a > 2", ["3/2", "2", "7/2"]),
        ("kl", None, ("Pareto", 2, "a"), ("Exponential", 3), "a > 1", ["1/2", "1", "5/2"]),
        ("kl", None, ("Laplace", 0, "a"), ("Gumbel", 1, 2), "a < 2", ["1", "2", "3"]),
        ("kl", None, ("Uniform", "a", 1), ("Gamma", 3, 1), "a > 0", ["-1/2", "0", "1/2"]),
        ("cross_entropy", None, ("Gamma", "a", 1), ("InverseGamma", 2, 1), "a > 1", ["1", "3"]),
        ("renyi", 2, ("Exponential", "a"), ("Exponential", 3), "a > 3/2", ["1", "3/2", "2"]),
        ("renyi", 3, ("Normal", 1, "a"), ("Normal", 0, 1), "a**2 < 3/2", ["1", "2"]),
        ("hellinger", None, ("Uniform", "a", 3), ("Uniform", 0, 2), "< 2", ["-1", "1", "5/2"]),
        ("total_variation", None, ("Normal", 1, "a"), ("Normal", 0, 1), "a != 1", ["1/2", "1", "3"]),
    ],
)
def test_a_formula_carries_its_condition(name, order, p, q, condition, values):
    found = getattr(sc, name)(text_of(*p), text_of(*q), *[order] * bool(order))
    assert condition in found.text
    for value in values:
        own = [value if each == "a" else each for each in p]
        assert_near(at(found, {"a": value}), reference(name, own, q, order))
