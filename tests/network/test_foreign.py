"""Other libraries' distributions, and our posteriors, wherever a distribution goes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import stats
from sympy import stats as sympy_stats

import symbcpd as sc
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.foreign.scipy_stats import SCALARS
from symbcpd.network.reading import read_distribution
from symbcpd.symbolic.balls import to_float

SHAPES = {"p": 0.3, "n": 7, "M": 20, "N": 12, "low": 2, "high": 9, "c": 0.75, "a": 2, "b": 3.5, "dfd": 5}
NAMES = [name for name in SCALARS if hasattr(stats, name)]


def frozen(name, **moved):
    family = getattr(stats, name)
    shapes = (SHAPES.get(each.strip(), 1.5) for each in (family.shapes or "").split(",") if each)
    return family(*shapes, **moved)


def density(law, x):
    return to_float(
        read_distribution(law).density(sp.Rational(str(x)) if np.isscalar(x) else tuple(map(sp.Rational, x)))
    )


@pytest.mark.parametrize("name", NAMES)
def test_each_name_has_scipys_density_wherever_it_is_moved(name):
    is_count = isinstance(getattr(stats, name), stats.rv_discrete)
    moves = [{}, {"loc": 2}, {"loc": 0.5 + is_count / 2, "scale": 2.5}, {"scale": 0.25}]
    for moved in moves[: 2 if is_count or name in ("vonmises", "wrapcauchy") else 4]:
        law = frozen(name, **moved)
        for x in law.ppf([0.1, 0.8]).round(3):
            assert density(law, x) == pytest.approx((law.pmf if is_count else law.pdf)(x), rel=1e-11)


def test_every_family_is_reached():
    assert set(FAMILIES) <= {sc.as_text(frozen(name)).partition("(")[0] for name in NAMES}


COV = [[2, 0.3], [0.3, 0.5]]


@pytest.mark.parametrize(
    ("law", "x"),
    [
        (stats.multivariate_normal([1, 2], COV), [0.5, 1.5]),
        (stats.multivariate_normal([1, 2], 3), [0.5, 1.5]),
        (stats.multivariate_t([1, 2], COV, df=3), [0.5, 1.5]),
        (stats.dirichlet([2, 0.5, 3]), [0.25, 0.25, 0.5]),
        (stats.multinomial(5, [0.1, 0.2, 0.7]), [1, 1, 3]),
        (stats.t(np.inf, 1, 2), 0.5),
        (stats.triang(1), 0.5),
        (stats.truncnorm(1, np.inf, loc=1, scale=2), 4),
        (stats.gamma(a=np.float32(0.1), loc=-1), 0.5),
        (stats.rv_histogram(([1, 3], [0, 1, 3]), density=False), 2),
        (stats.gaussian_kde([0.0, 1.0, 3.0]), 2),
        (
            stats.Mixture(
                [stats.Normal(), stats.Normal(mu=1, sigma=2), stats.Uniform(a=0, b=3)],
                weights=[0.2, 0.3, 0.5],
            ),
            2,
        ),
    ],
)
def test_the_other_classes(law, x):
    assert density(law, x) == pytest.approx(np.ravel((getattr(law, "pdf", None) or law.pmf)(x))[0], rel=1e-6)


def test_divergences_take_them():
    assert (
        sc.kl(stats.gamma(2, scale=3), stats.lognorm(0.5)).text
        == sc.kl("Gamma(2, 3)", "LogNormal(0, 0.5)").text
    )
    assert sc.kl(stats.expon(1), stats.expon(0, 2), digits=10).text == f"{np.log(2):.10f}"
    assert float(sc.entropy(stats.poisson(3, loc=2))) == pytest.approx(stats.poisson(3).entropy())
    assert float(sc.kl(np.array([0.2, 0.8]), (0.5, "1/2"))) == pytest.approx(stats.entropy([2, 8], [1, 1]))
    t = sp.Symbol("t", positive=True)
    assert sc.kl([1, 0], [1 / (1 + t), t / (1 + t)]).expr.free_symbols == {t}


def test_named_values_are_aligned():
    right = stats.entropy([0.2, 0.8], [0.7, 0.3])
    assert float(sc.kl({"a": 0.2, "b": 0.8}, pd.Series({"b": 0.3, "a": 0.7}))) == pytest.approx(right)
    die, counts = sympy_stats.Die("D", 3), stats.rv_discrete(values=([3, 1], [0.25, 0.75]))
    assert sc.kl(die, [sp.Rational(1, 3)] * 3).value == 0
    assert float(sc.kl(counts, die)) == pytest.approx(stats.entropy([3, 0, 1], [1, 1, 1]))
    right = -stats.poisson(2).logpmf([1, 2, 3]).mean() - np.log(3)
    assert float(sc.kl(die, "Poisson(2)")) == pytest.approx(right)
    assert sc.kl(sympy_stats.Zeta("Z", 3), stats.zipf(3)).value == 0


def test_posteriors_are_distributions():
    model = sc.load("paper-4")
    seen = model.query("X", {"Y": 0.5})["X"]
    assert float(sc.kl([0.2, 0.8], seen)) == pytest.approx(stats.entropy([0.2, 0.8], seen.probabilities))
    assert float(sc.kl(model.query("Y")["Y"], "Mixture([0.5, 0.5], [Normal(2, 1), Normal(-2, 1)])")) < 1e-25
    exact = sc.load("paper-2").query([("U", "V")], exact=True)["U", "V"]
    assert sc.kl(exact, [0.25, 0.25, 0.15, 0.35]).value == 0
    walk = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    found = sc.Model.from_dict({"nodes": walk}).filter({"Y": [2.0, 1.0]})["X"]
    assert float(sc.kl(found.at(0), "Normal(1, sqrt(1/2))")) < 1e-25
    with pytest.raises(sc.ModelError, match=r"2 posteriors.*at\(-1\)"):
        sc.entropy(found)


def test_a_node_takes_them(tmp_path):
    nodes = {
        "D": {"cpd": sympy_stats.Die("D", 2)},
        "X": {"cpd": sc.load("umbrella").filter({"Umbrella": ["yes"]})["Rain"]},
        "Y": {"parents": ["D"], "cpd": [stats.gamma(2, 1, 3), stats.norm(0, 2)]},
        "V": {"cpd": stats.multivariate_normal([1, 2], COV)},
        "N": {"cpd": stats.nbinom(2, 0.25)},
    }
    sc.Model.from_dict({"nodes": nodes}).save(tmp_path / "model.toml")
    found = sc.load(tmp_path / "model.toml").loglik({"X": ["no"], "Y": [2.0], "V": [[0, 1]], "N": [3]})
    mixed = (stats.gamma(2, 1, 3).pdf(2) + stats.norm(0, 2).pdf(2)) / 2
    right = np.log(2 / 11 * mixed * nodes["V"]["cpd"].pdf([0, 1]) * nodes["N"]["cpd"].pmf(3))
    assert found == pytest.approx(right, rel=1e-12)


class Own(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-2 * abs(x))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (stats.gamma, r"family.*gamma\(a\)"),
        (stats.norm([0, 1]), "arrays"),
        (stats.Normal(mu=[0, 1]), "arrays"),
        (stats.norm(0, -1), "scale"),
        (stats.norm(np.nan), "finite"),
        (stats.gamma(-1, loc=1), "shape"),
        (stats.vonmises(1, scale=2), "angle"),
        (stats.levy_stable(1.5, 0), "levy_stable has no counterpart"),
        (Own(name="norm")(), "no counterpart"),
        ([0.5, 0.6], "sum to 1.1"),
        ([[0.5, 0.5]], "flat list"),
        ([], "flat list"),
        ([None, 1], "not a number"),
        ({"a": 0.5, "b": 0.5}, "not counts"),
        (sc.load("paper-1").query(), "Choose one"),
        (sc.Moments(np.array(0.0), np.array(1.0)), "need not be Gaussian"),
    ],
)
def test_what_is_refused_is_named(given, message):
    with pytest.raises(sc.Error, match=message):
        sc.kl(given, "Poisson(1)")


@pytest.mark.slow
def test_no_library_is_imported_to_ask():
    code = "import symbcpd as sc, sys; sc.kl([0.2, 0.8], {0: 0.5, 1: 0.5})"
    code += "; sc.Model.from_dict({'nodes': {'X': {'cpd': 'Normal(0, 1)'}}})"
    check = "; assert not {'scipy.stats', 'sympy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code + check], check=True, timeout=120)


def test_a_node_without_parents_is_its_distribution():
    nodes = {
        "Y": {"cpd": "Poisson(a)"},
        "C": {"states": ["u", "v"], "cpd": ["1/a", "1 - 1/a"]},
        "Z": {"parents": ["Y"], "cpd": "Normal(Y, 1)"},
    }
    model = sc.Model.from_dict({"parameters": {"a": 2}, "nodes": nodes})
    other = model.with_parameters(a=4)
    assert float(sc.kl(model["Y"], other["Y"]).value) == pytest.approx(2 - 2 * np.log(2))
    assert float(sc.total_variation(other["C"], {"v": 0.9, "u": 0.1}).value) == pytest.approx(0.15)
    with pytest.raises(sc.ModelError, match="no distribution of its own"):
        sc.kl(model["Z"], "Normal(0, 1)")
