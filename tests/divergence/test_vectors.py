"""Every measure on vectors: against scalars that they reduce to, sums over outcomes, and plain grids."""

import math
from itertools import product

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symbcpd as sc
from tests.divergence.test_measures import assert_encloses, measured
from tests.oracles import measures as oracle
from tests.oracles.measures import law, mp
from tests.searches.measures import MEASURES


def on_grid(name, order, log_p, log_q, weights):
    p, q = np.exp(log_p), np.exp(log_q)
    middle, power = np.logaddexp(log_p, log_q) - math.log(2), float(order or 0.5)
    terms = {
        "kl": p * (log_p - log_q),
        "cross_entropy": -p * log_q,
        "jensen_shannon": (p * (log_p - middle) + q * (log_q - middle)) / 2,
        "total_variation": abs(p - q) / 2,
    }
    total = np.sum(weights * terms.get(name, np.exp(power * log_p + (1 - power) * log_q)))
    return math.log(total) / (power - 1) if order else math.sqrt(1 - total) if name == "hellinger" else total


def assert_agrees(found, truth, name):
    """To the grid's accuracy, or to the digits that an estimate claims."""
    tolerance = max(10.0 ** (1 - found.digits), 2e-4 if name == "total_variation" else 1e-7)
    assert found.digits >= 1 and float(found) == pytest.approx(truth, rel=tolerance)


STRETCHED = np.linspace(-9, 9, 601)
PLANE = np.stack(np.meshgrid(np.sinh(STRETCHED), np.sinh(STRETCHED)), axis=-1)
AREAS = np.outer(np.cosh(STRETCHED), np.cosh(STRETCHED)) * 0.03**2
NARROW, WIDE = ([0, 1], [[1, 0.5], [0.5, 2]]), ([1, 0], [[3, -1], [-1, 1.5]])


@pytest.mark.parametrize(("name", "order"), MEASURES)
def test_two_gaussians(name, order):
    narrow = [0, 1], [[1, 0.25], [0.25, 1]]
    found = measured(name, order, *(f"MultivariateNormal({m}, {s})" for m, s in (narrow, WIDE)))
    logs = (stats.multivariate_normal(*each).logpdf(PLANE) for each in (narrow, WIDE))
    assert found.guarantee in ("exact", "enclosed") and found.digits == 30
    assert_agrees(found, on_grid(name, order, *logs, AREAS), name)


@pytest.mark.parametrize(("name", "order"), MEASURES[:-1])
def test_gaussians_that_differ_in_one_of_many_directions(name, order):
    """A shear of (x, y, z), where only x differs."""
    shear = sp.Matrix([[1, 0, 2], [1, 1, 0], [0, 3, 1]])
    moments = ((shear[:, 0] * mean, shear * sp.diag(v, 2, 3) * shear.T) for mean, v in ((1, 1), (0, 4)))
    p, q = (f"MultivariateNormal({list(mean)}, {spread.tolist()})" for mean, spread in moments)
    assert_encloses(
        measured(name, order, p, q), oracle.divergence(name, law("Normal", 1, 1), law("Normal", 0, 2), order)
    )


@pytest.mark.parametrize("name", ["jensen_shannon", "total_variation"])
def test_spheres_in_fifty_dimensions_and_a_tiny_shift(name):
    found = getattr(sc, name)(*(f"Normal({[0] * 50}, {sd})" for sd in (1, 1.25)), digits=20)
    assert_encloses(found, oracle.divergence(name, law("Gamma", 25, 2), law("Gamma", 25, 3.125)), 20)
    found = getattr(sc, name)("Normal([0, 0], 1)", "Normal([3e-20, 4e-20], 1)", digits=15)
    shift = mp.mpf("5e-20")
    assert_encloses(found, shift**2 / 8 if name == "jensen_shannon" else shift / mp.sqrt(2 * mp.pi), 15)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "order"), MEASURES)
def test_a_gaussian_mixture_in_the_plane(name, order):
    p, q = (
        "Mixture([0.25, 0.75], [Normal([0, 0], [1, 0.5]), Normal([1, 1], [0.5, 1])])",
        "Normal([0, 1], 1.5)",
    )
    parts = ((0.25, [0, 0], [1, 0.25]), (0.75, [1, 1], [0.25, 1]))
    log_p = np.logaddexp(*(math.log(w) + stats.multivariate_normal(m, v).logpdf(PLANE) for w, m, v in parts))
    truth = on_grid(name, order, log_p, stats.multivariate_normal([0, 1], 2.25).logpdf(PLANE), AREAS)
    assert_agrees(measured(name, order, p, q, digits=9), truth, name)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "order"), [each for each in MEASURES if each[1] != "2"])
def test_students_vectors(name, order):
    p, q = (f"MultivariateT({m}, {s}, {nu})" for (m, s), nu in ((NARROW, 5), (WIDE, 3)))
    logs = stats.multivariate_t(*NARROW, 5).logpdf(PLANE), stats.multivariate_t(*WIDE, 3).logpdf(PLANE)
    assert_agrees(measured(name, order, p, q, digits=12), on_grid(name, order, *logs, AREAS), name)


def test_student_against_a_gaussian_needs_a_variance():
    found = sc.kl(f"MultivariateT({NARROW[0]}, {NARROW[1]}, nu)", f"MultivariateNormal({WIDE[0]}, {WIDE[1]})")
    logs = stats.multivariate_t(*NARROW, 7).logpdf(PLANE), stats.multivariate_normal(*WIDE).logpdf(PLANE)
    assert float(found.expr.subs("nu", 7)) == pytest.approx(on_grid("kl", None, *logs, AREAS), rel=1e-8)
    assert found.expr.subs("nu", 2) == sp.oo
    radial = sc.hellinger("MultivariateT([1, 1], [[2, 0], [0, 2]], 4)", "Normal([1, 1], 1)")
    logs = stats.multivariate_t([1, 1], 2, 4).logpdf(PLANE), stats.multivariate_normal([1, 1]).logpdf(PLANE)
    assert radial.guarantee == "enclosed"
    assert_agrees(radial, on_grid("hellinger", None, *logs, AREAS), "hellinger")


@pytest.mark.parametrize(("name", "order"), MEASURES[:-1])
def test_dirichlets_that_differ_in_one_element(name, order):
    """That element is then a sufficient statistic, and is a beta variable."""
    found = measured(name, order, "Dirichlet([2.5, 1, 3])", "Dirichlet([1.5, 1, 3])", digits=20)
    truth = oracle.divergence(name, law("Beta", 2.5, 4), law("Beta", 1.5, 4), order)
    assert abs(found.value / truth - 1) < 1e-20 and found.digits == 20


def test_dirichlets_of_any_size_and_as_sympy_variables():
    from sympy.stats import MultivariateBeta

    a = [mp.mpf(2), mp.mpf(0.5), mp.mpf(6)]
    truth = mp.loggamma(sum(a)) - mp.fsum(map(mp.loggamma, a)) - mp.log(2)
    truth += mp.fsum((each - 1) * (mp.digamma(each) - mp.digamma(sum(a))) for each in a)
    assert_encloses(sc.kl(MultivariateBeta("P", [2, sp.S.Half, 6]), MultivariateBeta("Q", [1, 1, 1])), truth)
    general = sc.kl("Dirichlet([a, b, c])", "Dirichlet([1, 1, 1])").expr
    assert abs(mp.mpf(str(sp.N(general.subs({"a": 2, "b": sp.S.Half, "c": 6}), 40))) - truth) < 1e-30
    many = sc.cross_entropy(f"Dirichlet({[2] * 300})", f"Dirichlet({[1] * 300})")
    assert_encloses(many, -mp.loggamma(300))
    assert float(sc.entropy("Dirichlet([1, 2, 3])")) == pytest.approx(stats.dirichlet([1, 2, 3]).entropy())
    assert sc.kl("Dirichlet([1, 2, 3])", "Normal([0, 0, 0], 1)").value == mpmath.inf


@pytest.mark.parametrize(("name", "order"), MEASURES)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_multinomials(name, order, is_mixed):
    counts = [(a, b, 6 - a - b) for a, b in product(range(7), repeat=2) if a + b <= 6]
    rows = [0.2, 0.3, 0.5], [0.1, 0.6, 0.3]
    p, q = (f"Multinomial(6, {row})" for row in rows)
    log_p, log_q = (stats.multinomial(6, row).logpmf(counts) for row in rows)
    if is_mixed:
        p, log_p = f"Mixture([0.5, 0.5], [{p}, {q}])", np.logaddexp(log_p, log_q) - math.log(2)
    assert float(measured(name, order, p, q)) == pytest.approx(
        on_grid(name, order, log_p, log_q, 1), rel=1e-12
    )


@pytest.mark.slow
def test_the_closed_forms_of_vectors_are_proved_for_any_size():
    for pair in (
        ("Dirichlet([a, 2, 3])", "Dirichlet([1, 1, b])"),
        ("Normal([0, 1], 1)", "Normal([2, 0], [1, 3])"),
    ):
        assert sc.kl(*pair).proof.verdict == "proved"


def test_multinomials_with_other_supports():
    assert sc.kl("Multinomial(3, [0.5, 0.25, 0.25])", "Multinomial(3, [0.5, 0.5, 0])").value == mpmath.inf
    assert sc.hellinger("Multinomial(3, [0.5, 0.5])", "Multinomial(4, [0.5, 0.5])").expr == 1
    found = sc.renyi("Multinomial(3, [0.5, 0.5, 0])", "Multinomial(3, [0.25, 0.25, 0.5])", 0)
    assert_encloses(found, mp.log(8))
