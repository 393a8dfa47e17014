"""Every measure on scalars, against `oracles.measures`."""

import math
import pickle

import mpmath
import pytest
import sympy as sp
from flint import acb
from scipy import stats

import symbcpd as sc
from symbcpd.divergence.result import PrecisionRequest, bound_text
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.vectors.compositions import DirichletPair
from symbcpd.network.reading import read_distribution
from tests.oracles import measures as oracle
from tests.oracles.measures import law, mixture, mp
from tests.searches.measures import MEASURES, text_of

BOUNDED = [each for each in MEASURES if each[0] not in ("kl", "cross_entropy") and each[1] != "2"]
GAPS = [each for each in MEASURES if each[0] != "cross_entropy"]


def measured(name, order, p, q, **options):
    return getattr(sc, name)(p, q, **options | ({"order": order} if order else {}))


def assert_encloses(found, truth, digits=30):
    slack = abs(truth) * mp.mpf(10) ** -(digits + 2)
    assert found.guarantee in ("exact", "enclosed") and found.digits >= digits
    assert found.lower <= truth + slack and truth - slack <= found.upper
    assert mp.mpf(found.upper) - found.lower <= 100 * slack


@pytest.mark.parametrize(("name", "order"), MEASURES)
def test_mixtures_with_kinks_and_gaps(name, order):
    p = mixture((0.25, law("Laplace", 1, 0.5)), (0.75, law("Uniform", 2, 3)))
    q = mixture((0.5, law("Laplace", 1, 0.5)), (0.5, law("Logistic", 2, 1)))
    texts = "Mixture([0.25, 0.75], [Laplace(1, 0.5), Uniform(2, 3)])"
    found = measured(name, order, texts, "Mixture([0.5, 0.5], [Laplace(1, 0.5), Logistic(2, 1)])", digits=20)
    with mp.workdps(28):
        assert_encloses(found, oracle.divergence(name, p, q, order), 20)


@pytest.mark.parametrize(("name", "order"), MEASURES)
def test_lists_of_probabilities_have_formulas(name, order):
    found = measured(name, order, "Binomial(3, 0.25)", "Categorical([1/8, 3/8, 3/8, 1/8])")
    truth = oracle.divergence(name, law("Binomial", 3, 0.25), law("Binomial", 3, 0.5), order)
    assert_encloses(found, truth)
    assert found.guarantee == "exact" and abs(mp.mpf(str(sp.N(found.expr, 40))) - truth) < 1e-35
    assert pickle.loads(pickle.dumps(found)).text == found.text


def _in_the_limit(name, order, chi_square, total_variation):
    """What a measure comes to as q nears p, from the integrals of (q - p)^2/p and |q - p|/2."""
    factor = {"kl": 0.5, "renyi": mp.mpf(order or 0) / 2, "jensen_shannon": 0.125}.get(name)
    if factor is None:
        return mp.sqrt(chi_square / 8) if name == "hellinger" else total_variation
    return factor * chi_square


@pytest.mark.parametrize(("name", "order"), GAPS)
def test_a_tiny_contamination_keeps_every_digit(name, order):
    q = "Mixture([1 - exp(-10^6), exp(-10^6)], [Laplace(0, 1), Laplace(0, 0.5)])"
    weight = mp.exp(-(10**6))
    truth = _in_the_limit(name, order, weight**2 / 3, weight / 4)
    assert_encloses(measured(name, order, "Laplace(0, 1)", q), truth)


@pytest.mark.parametrize(("name", "order"), GAPS)
def test_a_tiny_shift_keeps_every_digit(name, order):
    shift = mp.mpf("1e-30")  # the logistic's Fisher information is 1/3, and its peak 1/4
    found = measured(name, order, "Logistic(0, 1)", "Logistic(1e-30, 1)", digits=15, method="mpmath")
    assert_encloses(found, _in_the_limit(name, order, shift**2 / 3, shift / 4), 15)


@pytest.mark.parametrize(("name", "order"), GAPS)
@pytest.mark.parametrize(
    ("p", "q"),
    [
        ("ChiSquared(2)", "Exponential(1/2)"),
        ("Uniform(0, 1)", "Mixture([0.5, 0.5], [Beta(1, 2), Beta(2, 1)])"),
        ("BetaBinomial(1, 2, 6)", "Bernoulli(0.25)"),
        ("VonMises(1, 0)", "Uniform(-pi, pi)"),
        ("Mass(exp(-2)*2^k/factorial(k), k)", "Poisson(2)"),
    ],
)
def test_zero_is_exact(name, order, p, q):
    found = measured(name, order, p, q)
    assert (found.value, found.guarantee) == (0, "exact")


@pytest.mark.parametrize(("name", "order"), BOUNDED)
@pytest.mark.parametrize(("p", "q"), [("Uniform(0, 1)", "Pareto(1, 2)"), ("Normal(0, 0)", "Normal(0, 1)")])
def test_disjoint_supports_give_the_largest_value_exactly(name, order, p, q):
    found = measured(name, order, p, q)
    assert found.expr == {"renyi": sp.oo, "jensen_shannon": sp.log(2)}.get(name, 1)
    assert found.guarantee == "exact"


@pytest.mark.parametrize(
    ("p", "q", "order", "is_finite"),
    [
        ("Normal(0, sqrt(2))", "Normal(0, 1)", 2, False),
        ("HalfNormal(sqrt(2))", "HalfNormal(1)", 2, False),
        ("HalfNormal(sqrt(2))", "HalfNormal(1)", "1.99", True),
        ("Gamma(1, 1)", "Gamma(1.5, 1)", 3, False),
        ("Gamma(1, 1)", "Gamma(1.5, 1)", 2.5, True),
        ("Geometric(0.5)", "Geometric(0.75)", 2, False),
        ("Poisson(2)", "Binomial(100, 0.02)", 1.5, False),
    ],
)
def test_renyi_is_infinite_exactly_from_its_critical_order(p, q, order, is_finite):
    assert mpmath.isfinite(sc.renyi(p, q, order, digits=10).value) == is_finite


def test_renyi_at_its_special_orders():
    p, q = "Uniform(0, 1)", "Exponential(1)"
    assert_encloses(sc.renyi(p, q, 0), -mp.log(1 - mp.exp(-1)))
    assert_encloses(sc.renyi(p, q, 1), mp.mpf(0.5))
    assert_encloses(sc.renyi(p, q, "1 + 1e-40"), mp.mpf(0.5))
    assert_encloses(sc.renyi(p, q, float("inf")), mp.one)
    assert_encloses(sc.renyi("Gamma(2, 1)", "Exponential(0.5)", "inf"), mp.log(4) - 1)
    assert_encloses(sc.renyi("Normal(1, 1)", "Normal(0, 2)", sp.oo), mp.log(2) + mp.one / 6)
    assert sc.renyi([0.5, 0.5], [0.25, 0.75], "inf").expr == sp.log(2)
    assert sc.renyi(q, p, 0).value == 0
    assert sc.renyi("Cauchy(0, 1)", "Normal(0, 1)", "inf").value == mpmath.inf


def test_renyi_keeps_its_digits_where_the_overlap_is_tiny():
    """The overlap of two such Laplace densities is (1 + d/2) exp(-d/2)."""
    assert_encloses(sc.renyi("Laplace(0, 1)", "Laplace(20000, 1)", 0.5), 20000 - 2 * mp.log(10001))


def test_total_variation_where_densities_touch_or_cross_often():
    wave = "Density((1 + sin(20*x)/2)/(2*pi), x, 0, 2*pi)"
    assert_encloses(sc.total_variation(wave, "Uniform(0, 2*pi)"), 1 / (2 * mp.pi))
    cubic = "Density(1/2 + x^3/4, x, -1, 1)"
    assert_encloses(sc.total_variation(cubic, "Uniform(-1, 1)", digits=15), mp.one / 16, 15)
    assert_encloses(sc.total_variation("Cauchy(0, 1)", "Cauchy(2, 1)"), mp.mpf(0.5))


def test_total_variation_of_large_counts_is_a_difference_of_distribution_functions():
    last = int(mp.floor(100 / mp.log(mp.mpf(101) / 100)))
    own, other = (mp.gammainc(last + 1, rate, regularized=True) for rate in (10000, 10100))
    assert_encloses(sc.total_variation("Poisson(10000)", "Poisson(10100)"), own - other)
    mode = mp.exp(-3) * 4.5  # how fast P(k <= 3) falls with the rate
    assert_encloses(sc.total_variation("Poisson(3)", "Poisson(3 + 1e-100)"), mode * mp.mpf("1e-100"))


def test_cross_entropy_at_zero_and_at_point_masses():
    assert sc.cross_entropy("Beta(2, 3)", "Uniform(0, 1)").value == 0
    assert sc.cross_entropy("Exponential(1)", "Exponential(1)").text.startswith("1.0000")
    assert_encloses(sc.cross_entropy("Normal(2, 0)", "Laplace(0, 1)"), 2 + mp.log(2))
    assert_encloses(sc.cross_entropy([1, 0], "Bernoulli(1e-200)"), mp.mpf("1e-200"))
    assert sc.cross_entropy("Normal(2, 0)", "Normal(2, 0)").value == -mpmath.inf
    assert sc.cross_entropy("Cauchy(0, 1)", "Laplace(0, 1)").value == mpmath.inf


def test_counts_that_start_anywhere():
    assert sc.kl("NegativeBinomial(r, p)", "Geometric(s)").expr == sp.oo
    assert_encloses(sc.kl("Truncated(Poisson(3), 2, 3)", "Poisson(3)"), 3 - mp.log(9))
    both_ways = "Mass(2^(-Abs(k))/3, k, -oo, oo)", "Mass(3^(-Abs(k))/2, k, -oo, oo)"
    assert_encloses(sc.kl(*both_ways), mp.log(1.5) / 3)
    assert_encloses(sc.total_variation(*both_ways), mp.one / 6)
    from_zero = "Mass(k/2^(k + 1), k, 0, oo)"  # whose first term is 0
    assert_encloses(sc.renyi(from_zero, "Geometric(0.5)", 2), mp.log(1.5))
    assert "at 0" in sc.kl("Poisson(2)", from_zero).reason


def test_an_angle_meets_a_density_in_any_period():
    truth = 2 * mp.besseli(1, 2) / mp.besseli(0, 2) - mp.log(mp.besseli(0, 2))
    for uniform in ("Uniform(0, 2*pi)", "Uniform(-pi, pi)"):
        assert_encloses(sc.kl("VonMises(1, 2)", uniform), truth)


def _von_mises(x):
    return mp.exp(4 * mp.cos(x)) / (2 * mp.pi * mp.besseli(0, 4))


@pytest.mark.parametrize(
    ("q", "density", "start"),
    [
        (stats.norm(0, 0.5), lambda x: mp.npdf(x, 0, 0.5), -1),
        ("Uniform(-4, 4)", lambda x: mp.one / 8, -1),
        ("Exponential(1)", lambda x: mp.exp(-x), 0),
        (stats.uniform(-math.pi, 2 * math.pi), lambda x: 1 / (2 * mp.pi), -1),
        (stats.uniform(0, 2 * math.pi), lambda x: 1 / (2 * mp.pi), 0),
    ],
)
def test_an_angle_is_centred_within_the_other_range(q, density, start):
    period = [(start + turn) * mp.pi for turn in range(3)]
    truth = mp.quad(lambda x: _von_mises(x) * mp.log(_von_mises(x) / density(x)), period)
    assert_encloses(sc.kl(stats.vonmises(4), q), truth)


def test_an_angle_whose_period_is_open_to_choice_is_refused():
    for q in ("Uniform(-a, a)", "Mixture([0.5, 0.5], [VonMises(2, 1), Normal(0, 1)])"):
        with pytest.raises(sc.ModelError, match="where the circle is cut"):
            sc.kl("VonMises(0, 1)", q)


def test_entropies_and_ucpds_take_angles_in_the_same_period():
    def mixed(x, share):
        return share * _von_mises(x) + (1 - share) / (2 * mp.pi)

    period, rows = [-mp.pi, 0, mp.pi], ["VonMises(0, 4)", "Uniform(-pi, pi)"]
    truth = mp.quad(lambda x: -mixed(x, 0.5) * mp.log(mixed(x, 0.5)), period)
    assert_encloses(sc.entropy(f"Mixture([0.5, 0.5], [{', '.join(rows)}])"), truth)
    nodes = {"C": {"states": 2, "cpd": [0.5, 0.5]}, "A": {"parents": ["C"], "cpd": rows}}
    model, own = sc.Model.from_dict({"nodes": nodes}), 1 / (1 + mp.exp(-2))
    truth = mp.quad(lambda x: _von_mises(x) * mp.log(_von_mises(x) / mixed(x, own)), period)
    assert_encloses(sc.unify(model, "A", width=0.5).kl({"C": 0}), truth)
    leading = sc.unify(model, "A", width="w").kl({"C": 0}).leading
    assert float(leading.subs(*leading.free_symbols, 1)) == pytest.approx(
        (mp.besseli(0, 4) ** 2 - 1) / 2 / mp.e
    )


def test_a_mapping_of_numbers_meets_a_list_in_increasing_order():
    assert sc.kl({1: 0.75, 0: 0.25}, [0.25, 0.75]).value == 0
    assert sc.total_variation([0.5, 0.3, 0.2], {3: 0.2, 1: 0.5, 2: 0.3}).value == 0


def test_a_geometric_series_has_its_condition_where_q_is_a_point_mass():
    formula = sc.renyi("Geometric(a)", "Geometric(b)").expr.subs("b", 1)
    assert (formula.subs("a", 1), formula.subs("a", sp.S.Half)) == (0, sp.oo)


def test_sampling_does_not_miss_a_rare_outcome_that_q_lacks():
    q = "Mixture([0.5, 0.5], [Multinomial(500, [0.5, 0.5, 0, 0]), Multinomial(500, [0, 0, 0.5, 0.5])])"
    assert sc.kl("Multinomial(500, [0.5 - 1e-12, 0.5, 1e-12, 0])", q).value == mp.inf


def test_sampling_counts_the_rounding_of_large_terms():
    p, q = (f"Mixture([0.5, 0.5], [Dirichlet([{a}, {a}, {a}]), Dirichlet([1, 1, 1])])" for a in (1e15, 2e15))
    found = sc.kl(p, q)  # the peaks are Gaussians in the plane
    assert found.value is None or abs(found.value - (1 - mp.log(2)) / 2) <= found.error


def test_a_bound_of_one_is_not_rounded_past_it():
    assert bound_text(mp.one, 6, up=True) == "1.00000"


@pytest.mark.parametrize("shift", ["1e-3", "1e-20"])
def test_near_dirichlets_have_the_total_variation_of_the_element_that_differs(shift):
    found = sc.total_variation("Dirichlet([2, 3, 4])", f"Dirichlet([2 + {shift}, 3, 4])", digits=12)
    assert found.guarantee == "enclosed"
    assert found.text == sc.total_variation("Beta(2, 7)", f"Beta(2 + {shift}, 7)", digits=12).text


@pytest.mark.parametrize("q", ["[2, 3, 5]", "[3, 2, 4]", "[0.1, 0.2, 0.3]", "[9, 0.5, 4]"])
def test_the_bound_on_a_dirichlet_tail_holds_and_is_tight(q):
    pair = map(read_distribution, ("Dirichlet([2, 3, 4])", f"Dirichlet({q})"))
    continued = DirichletPair(*pair, ComponentWeights(), PrecisionRequest.of()).continuation()
    for lean in (-0.5, 0.5):
        start, *later = (0.5 + acb(lean, 0.875) * reach for reach in (300, 301, 500, 1e4))
        logs = [abs(continued.at(s, -continued.drift * s)).log() for s in (start, *later)]
        assert all(log < continued.beyond(start) for log in logs)
        assert continued.beyond(start) < logs[0] + 2


def test_bits():
    found = sc.kl("Gamma(2, 1)", "Exponential(1)", unit="bits")
    assert_encloses(found, (1 - mp.euler) / mp.log(2))
    assert (found.unit, found.digits, found.fields()["unit"]) == ("bits", 30, "bits")
    assert sp.simplify(found.expr - (1 - sp.EulerGamma) / sp.log(2)) == 0
    assert sc.entropy([0.5, 0.5], unit="bits").expr == 1
    assert sc.hellinger([0.5, 0.5], [1, 0], unit="bits").text == sc.hellinger([0.5, 0.5], [1, 0]).text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": -1}, "from 0 to inf"),
        ({"order": "a"}, "from 0 to inf"),
        ({"order": float("nan")}, "order"),
        ({"unit": "bans"}, '"nats" or "bits"'),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sc.Error, match=message):
        sc.renyi("Normal(0, 1)", "Normal(1, 1)", **options)


def test_the_total_variation_where_the_ends_of_the_supports_are_near():
    step = mp.mpf(10) ** -20
    with mp.workdps(60):
        assert_encloses(sc.total_variation("Pareto(1, 2)", "Pareto(1 + 1e-20, 2)"), 1 - (1 + step) ** -2)
        assert_encloses(sc.total_variation("Uniform(0, 1)", "Uniform(1e-20, 1)"), step)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (("NegativeBinomial", 0.86, 0.79), ("NegativeBinomial", 0.860001, 0.79)),
        pytest.param(("SkewNormal", 0, 2, -2.8), ("SkewNormal", 0, 2, -2.800001), marks=pytest.mark.slow),
    ],
)
def test_the_total_variation_where_p_is_only_just_above_q(p, q):
    with mp.workdps(48):
        truth = oracle.divergence("total_variation", law(*p), law(*q))
    assert_encloses(sc.total_variation(text_of(*p), text_of(*q), seconds=20), truth)
