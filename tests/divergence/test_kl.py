import json
import math
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path

import mpmath
import pytest
import sympy as sp
from flint import ctx
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import symbcpd as sc
from tests.oracles.divergences import agrees, in_floats, text_of

CASES = {case["name"]: case for case in json.loads((Path(__file__).parents[1] / "cases/kl.json").read_text())}
IN_THE_PLANE = ("mixture-2d", "mixture-2d-spikes")
ON_THE_LINE = [name for name in CASES if name not in IN_THE_PLANE]
OVERLAP = CASES["overlap-2"]["p"], CASES["overlap-2"]["q"]


def rounded(text, digits):
    return Context(digits, Emin=-(10**9)).create_decimal(text)


@pytest.mark.parametrize("name", CASES)
def test_hard_cases_to_every_digit(name):
    case, digits = CASES[name], 18 if name in IN_THE_PLANE else 50
    found = sc.kl(case["p"], case["q"], digits=digits)
    assert Decimal(found.text) == rounded(case["kl"], digits)
    assert found.digits == digits
    assert bool(found.reason) == (case["kl"] in ("0", "inf"))


@pytest.mark.parametrize("name", ON_THE_LINE)
def test_enclosures_hold_the_value_and_are_narrow(name):
    case = CASES[name]
    found = sc.kl(case["p"], case["q"], digits=50, certify=True)
    assert found.guarantee in ("exact", "enclosed")
    with mpmath.workdps(80):
        truth, rounding = mpmath.mpf(case["kl"]), mpmath.mpf("1e-59")
        assert found.lower <= truth * (1 + rounding), "the enclosure is false"
        assert found.upper >= truth * (1 - rounding), "the enclosure is false"
        assert found.lower == found.upper or found.upper - found.lower < truth * mpmath.mpf("1e-50")


@pytest.mark.parametrize(
    "name",
    ["gamma-shape-tenth", "broad-spikes", "overlap-2", "near-1e-60", "binomial-poisson", "categorical-zeros"],
)
def test_mpmath_alone_sums_the_same_plan(name):
    found = sc.kl(CASES[name]["p"], CASES[name]["q"], digits=25, method="mpmath")
    assert found.method.endswith("in mpmath")
    assert Decimal(found.text) == rounded(CASES[name]["kl"], 25)


def test_a_narrow_peak_written_as_a_bare_formula():
    x = sp.Symbol("x")
    p, q = (
        sp.exp(-((x - m) ** 2) / (2 * v)) / sp.sqrt(2 * sp.pi * v)
        for m, v in [(500, sp.S("1/10000")), (sp.S("50001/100"), sp.S("4/10000"))]
    )
    found = sc.kl(p, q, certify=True)
    assert agrees(found.value, sp.N(sp.log(2) - sp.S(1) / 4, 40), 30)
    assert agrees(found.lower, found.upper, 30)


@pytest.mark.parametrize(
    ("p", "q", "value"),
    [
        ("Categorical([0.25, 0.75, 0])", "Categorical([0.5, 0.3, 0.2])", "3*log(5/2)/4 - log(2)/4"),
        ("Uniform(0, 1)", "Beta(2, 1)", "1 - log(2)"),
        ("Softmax([0, -100])", "Softmax([0, 60])", "60 + exp(-60)"),
        ("Softmax([0, 1e6])", "Softmax([1, 1e6])", "(E - 2)*exp(-1000000)"),
        ("Poisson(0)", "Poisson(3)", "3"),
        ("Categorical([0.5, 0.5])", "Poisson(1)", "1 - log(2)"),
        ("Poisson(1e9)", "Poisson(2e9)", "10**9*(1 - log(2))"),
        ("Uniform(0, 1)", "Uniform(0, 1 + 1e-50)", "1/10**50"),
        ("Gamma(2, 1)", "Gamma(2 + 1e-200, 1)", "(pi**2/6 - 1)/2/10**400"),
        ("Gamma(1e-4, 1)", "Exponential(1)", "-loggamma(1/10**4) - 9999*digamma(1/10**4)/10**4"),
        ("Normal(1e9, 1e-9)", "Laplace(1e9, 1)", "log(2*10**9) - log(2*pi*E)/2 + sqrt(2/pi)/10**9"),
        (
            "Mixture([0.5, 0.5], [Normal(0, 0), Normal(0, 1)])",
            "Mixture([0.2, 0.8], [Normal(0, 0), Normal(1, 1)])",
            "log(5/4) + 1/4",
        ),
        ("Laplace(0, 0.5)", "Density(exp(-x - exp(-x)), x)", "1/3"),
        ("Density(3/x^4, x, 1, oo)", "Exponential(1)", "1/6 + log(3)"),
        ("Density(Max(0, 1 - Abs(x)), x)", "Uniform(-1, 1)", "log(2) - 1/2"),
        ("Density((1 + cos(x))/(2*pi), x, -pi, pi)", "Uniform(-pi, pi)", "1 - log(2)"),
        ("Density(x^2*exp(-x^2/2)/sqrt(2*pi), x)", "Normal(0, 1)", "2 - EulerGamma - log(2)"),
        (
            "MultivariateNormal([0, 0], [[1, 1], [1, 1]])",
            "MultivariateNormal([1, 1], [[2, 2], [2, 2]])",
            "log(2)/2",
        ),
        ("Normal([0], [1])", "Laplace(0, 1)", "log(2) - log(2*pi*E)/2 + sqrt(2/pi)"),
    ],
)
def test_edges_whose_values_are_known(p, q, value):
    assert agrees(sc.kl(p, q).value, sp.N(sp.sympify(value), 45), 30)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ("Cauchy(0, 1)", "StudentT(1)"),
        ("Weibull(2, 1)", "Gamma(1, 2)"),
        ("Categorical([0.25, 0.5, 0.25])", "Binomial(2, 0.5)"),
        ("Uniform(0, 1)", "Mixture([0.5, 0.5], [Beta(2, 1), Beta(1, 2)])"),
        ("Uniform(0, 2)", "Mixture([0.5, 0.5], [Uniform(0, 1), Uniform(1, 2)])"),
        ("Logistic(0, 1)", "Density(1/(4*cosh(x/2)^2), x)"),
        ("Normal([0, 1], [1, 2])", "MultivariateNormal([0, 1], [[1, 0], [0, 4]])"),
        (
            "Mixture([w, 1 - w], [Normal(m, 1), Cauchy(0, 1)])",
            "Mixture([1 - w, w], [Cauchy(0, 1), Normal(m, 1)])",
        ),
    ],
)
def test_one_distribution_written_two_ways_is_exactly_zero(p, q):
    found = sc.kl(p, q)
    assert (found.value, found.expr, found.guarantee) == (0, 0, "exact")


@pytest.mark.parametrize(
    ("p", "q", "reason"),
    [
        ("Categorical([0.5, 0.3, 0.2])", "Categorical([0.25, 0.75, 0])", "mass at 2"),
        ("Poisson(2)", "Binomial(1000, 0.002)", "from 1001 to oo"),
        ("Normal(0, 0)", "Normal(0, 1)", "mass at 0"),
        ("Normal(0, 1)", "Density(Max(0, 1 - Abs(x)), x)", "from -oo to -1"),
        ("StudentT(2)", "Normal(0, 1)", "toward -oo"),
        (
            "Mixture([1 - 1e-900, 1e-900], [Normal(0, 1), Cauchy(0, 1)])",
            "Mixture([0.5, 0.5], [Normal(0, 1), Logistic(0, 9)])",
            "toward",
        ),
        ("Uniform(0, 1)", "Density(exp(-1/x)/x^3, x, 0, oo)", "toward 0"),
        ("Laplace(0, 1)", "Density(exp(-x - exp(-x)), x)", "toward -oo"),
        ("MultivariateNormal([0, 0], [[1, 1], [1, 1]])", "Normal([0, 0], 1)", "line"),
    ],
)
def test_infinity_comes_with_its_reason(p, q, reason):
    found = sc.kl(p, q)
    assert (found.value, found.expr, found.guarantee) == (mpmath.inf, sp.oo, "exact")
    assert reason in found.reason


@pytest.mark.parametrize(
    ("p", "q", "values"),
    [
        ("Normal(m, s)", "Normal(n, t)", {"m": 1, "s": 2, "n": -1, "t": 3}),
        ("Gamma(k, s)", "Exponential(r)", {"k": 3, "s": 2, "r": 5}),
        ("Poisson(a)", "Poisson(b)", {"a": 2, "b": 7}),
        ("Binomial(n, a/9)", "Binomial(n, b/9)", {"n": 50, "a": 2, "b": 7}),
        ("Laplace(m, b)", "Laplace(0, 1)", {"m": -2, "b": 3}),
        ("Uniform(0, b)", "Uniform(c, 3)", {"b": 2, "c": -1}),
        ("Uniform(0, b)", "Uniform(c, 3)", {"b": 4, "c": -1}),
        ("Categorical([a/4, 1 - a/4])", "Categorical([0.5, 0.5])", {"a": 1}),
        ("MultivariateNormal([0, m], [[2, r], [r, 2]])", "Normal([0, 0], 1)", {"m": 2, "r": 1}),
    ],
)
def test_a_symbolic_closed_form_gives_the_number(p, q, values):
    found = sc.kl(p, q)
    assert found.value is None
    numbers = (re.sub(r"\b[a-z]\b", lambda name: f"({values[name[0]]})", text) for text in (p, q))
    at_values = found.expr.subs({symbol: values[symbol.name] for symbol in found.expr.free_symbols})
    assert agrees(sc.kl(*numbers).value, mpmath.inf if at_values is sp.oo else sp.N(at_values, 40), 30)


@pytest.mark.parametrize("name", ["normal-normal", "beta-arcsine"])
def test_a_closed_form_comes_with_its_proof(name):
    found = sc.kl(CASES[name]["p"], CASES[name]["q"])
    assert agrees(sp.N(found.expr, 40), CASES[name]["kl"], 35)
    assert found.proof.verdict == "proved"


def test_sympy_stats_variables():
    found = sc.kl(stats.Exponential("a", 2), stats.Rayleigh("b", 1))
    assert agrees(found.value, sp.N(2 * sp.log(2) + sp.EulerGamma - sp.S(3) / 4, 40), 30)


def mixtures(part):
    def normalised(pairs):
        return [(Fraction(weight, sum(w for w, _ in pairs)), *rest) for weight, rest in pairs]

    return st.lists(st.tuples(st.integers(1, 9), part), min_size=1, max_size=3).map(normalised)


places, sizes = st.integers(-30, 30).map(lambda n: n / 10), st.integers(8, 50).map(lambda n: n / 10)


def families(*names):
    arguments = {
        "StudentT": st.tuples(sizes.map(lambda size: size + 2), places, sizes),
        "Exponential": st.tuples(sizes),
        "Uniform": st.tuples(st.sampled_from([0, 0.5]), st.sampled_from([1, 2.5])),
        "LogNormal": st.tuples(places, st.sampled_from([0.3, 1])),
        "Poisson": st.tuples(st.sampled_from([0.2, 3, 45, 700])),
        "Binomial": st.tuples(st.sampled_from([1, 20, 500]), st.sampled_from([0.01, 0.4, 0.9])),
    } | dict.fromkeys(("Gamma", "Beta", "Weibull"), st.tuples(sizes, sizes))
    return st.one_of(
        *(st.tuples(st.just(name), arguments.get(name, st.tuples(places, sizes))) for name in names)
    )


LINE, HALF_LINE = (
    ("Normal", "Laplace", "Logistic", "StudentT"),
    ("Exponential", "Gamma", "Weibull", "LogNormal"),
)
PAIRS = st.one_of(
    st.tuples(mixtures(families(*LINE, *HALF_LINE, "Beta", "Uniform")), mixtures(families(*LINE, "Cauchy"))),
    st.tuples(mixtures(families(*HALF_LINE, "Beta", "Uniform")), mixtures(families(*HALF_LINE))),
    st.tuples(mixtures(families("Poisson", "Binomial")), mixtures(families("Poisson"))),
)


@pytest.mark.slow
@settings(max_examples=14)
@given(pair=PAIRS)
def test_mixtures_of_any_families_agree_with_scipys_densities(pair):
    p, q = pair
    assert float(sc.kl(text_of(p), text_of(q), digits=12)) == pytest.approx(
        in_floats(p, q), rel=1e-8, abs=1e-10
    )
    assert float(sc.entropy(text_of(p), digits=12)) == pytest.approx(in_floats(p), rel=1e-8, abs=1e-10)


def scaled(least):
    return st.builds(
        lambda n, e: Fraction(n, 10) * Fraction(10) ** e, st.integers(least, 30), st.integers(-6, 6)
    )


gaussians = mixtures(st.tuples(st.just("Normal"), st.tuples(scaled(-30), scaled(1))))


@pytest.mark.slow
@settings(max_examples=30)
@given(
    p=gaussians,
    q=gaussians,
    slope=scaled(1),
    shift=scaled(-30),
    flips=st.booleans(),
    digits=st.integers(1, 40),
)
def test_gaussian_mixtures_over_twelve_orders_of_scale(p, q, slope, shift, flips, digits):
    def moved(mixture):
        return text_of(
            [
                (w, name, ((-mean if flips else mean) * slope + shift, sd * slope))
                for w, name, (mean, sd) in mixture
            ]
        )

    found = sc.kl(text_of(p), text_of(q), digits=digits)
    enclosed = sc.kl(text_of(p), text_of(q), digits=digits, certify=True)
    longer = sc.kl(text_of(p), text_of(q), digits=2 * digits)
    assert found.value >= 0
    assert enclosed.lower <= longer.value <= enclosed.upper or agrees(
        longer.value, enclosed.value, 2 * digits
    )
    assert agrees(found.value, enclosed.value, digits + 1)
    assert agrees(sc.kl(moved(p), moved(q), digits=digits).value, found.value, digits + 1)
    assert abs(Decimal(found.text) - Decimal(mpmath.nstr(longer.value, 2 * digits + 3))) <= Decimal(
        "0.5001"
    ) * Decimal(10) ** (Decimal(found.text).adjusted() + 1 - digits)


def test_a_corner_between_a_narrow_part_and_a_wide_one_far_in_the_tail():
    p, q = "Normal(0, 2.4)", "Mixture([0.5, 0.5], [Normal(-6.6, 2.54), Normal(-12.3, 0.078)])"
    enclosed = sc.kl(p, q, digits=58, certify=True)
    assert enclosed.lower <= sc.kl(p, q, digits=80).value <= enclosed.upper


def test_hundreds_of_digits_begin_with_the_known_sixty():
    found = sc.kl("Normal(0, 1)", "Mixture([0.5, 0.5], [Normal(-1, 1), Normal(1, 1)])", digits=300)
    assert len(Decimal(found.text).as_tuple().digits) == 300
    with mpmath.workdps(70):
        mean = 2 * mpmath.quad(
            lambda x: mpmath.npdf(x) * mpmath.log(mpmath.cosh(x)), range(20), method="gauss-legendre"
        )
        assert agrees(found.value, 0.5 - mean, 60)


@pytest.mark.parametrize(
    ("p", "q", "options", "message"),
    [
        ("exp(-x^2)", "Normal(0, 1)", {}, "not normalised: its mass is 1.77245385091"),
        ("Normal(0, 1)", "0.3989422804014327*exp(-x^2/2)", {}, r"its mass is 1 \+ 5.5e-17"),
        ("Density(x, x, -1, sqrt(3))", "Normal(0, 1)", {}, "negative at x = -0.5"),
        ("2*exp(-x^2/2)/sqrt(2*pi) - exp(-x^2/8)/sqrt(8*pi)", "Normal(0, 1)", {}, "negative toward"),
        ("2*exp(-x^2/8)/sqrt(8*pi) - exp(-50*x^2)*sqrt(50/pi)", "Normal(0, 1)", {}, "negative at"),
        ("Density(1/x, x, 0, 1)", "Normal(0, 1)", {}, "infinite mass toward x = 0"),
        ("Density(sqrt(x), x, -1, 1)", "Normal(0, 1)", {}, "not a real number"),
        ("Mixture([0.5, 0.4], [Normal(0, 1), Normal(1, 1)])", "Normal(0, 1)", {}, "p: .*sum to 0.9"),
        ("Density(c*exp(-x), x, 0, oo)", "Exponential(1)", {}, "its mass is c, not 1"),
        ("Poisson(1)", "Normal(0, 1)", {}, "p is a count and q is a density"),
        ("Normal([0, 0], 1)", "Normal(0, 1)", {}, "p has 2 dimensions"),
        ("Mixture([0.5, 0.5], [Normal(m, 1), Normal(1, 1)])", "Normal(0, 1)", {}, "Give one for m"),
        ("Normal(0, 1)", None, {}, "q: None is not a distribution"),
        (*OVERLAP, {"digits": 10_001}, "limit of 10,000"),
        (*OVERLAP, {"digits": 2.5}, "whole number"),
        (*OVERLAP, {"digits": 0}, "whole number"),
        (*OVERLAP, {"method": "scipy"}, "unknown"),
        (*OVERLAP, {"seconds": math.nan}, "positive number"),
        (
            *OVERLAP,
            {"digits": 9000, "seconds": 0.5},
            r"3\d of the 9,000 digits were reached: 0.0991758119480816",
        ),
    ],
)
def test_bad_input(p, q, options, message):
    with pytest.raises(sc.Error, match=message):
        sc.kl(p, q, **options)


def test_threads_neither_disturb_each_other_nor_the_callers_precision():
    before, jobs = (
        (ctx.prec, mpmath.mp.prec),
        [(digits, certify) for digits in (5, 55, 20, 40) for certify in (False, True)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: sc.kl(*OVERLAP, *job), jobs))
    assert [Decimal(found.text) for found in results] == [
        rounded(CASES["overlap-2"]["kl"], d) for d, _ in jobs
    ]
    assert (ctx.prec, mpmath.mp.prec) == before


def test_a_result_survives_pickling():
    found = sc.unify(sc.load("paper-1"), "X", width="0.001").kl()
    copy = pickle.loads(pickle.dumps(found))
    assert (copy, copy.leading) == (found, found.leading)


@pytest.mark.parametrize(
    "form", ["Uniform(0, {})", "Laplace({}, 1)", "Normal({}, 0)", "Normal([{}, 0], [0, 1])"]
)
def test_a_place_is_the_same_however_it_is_written(form):
    assert sc.kl(form.format("log(6)"), form.format("log(2) + log(3)")).value == 0


def test_kinks_that_meet_though_written_differently():
    found = sc.kl("Laplace(log(6), 1)", "Laplace(log(2) + log(3), 2)")
    assert float(found.value) == pytest.approx(math.log(2) - 0.5, rel=1e-14)


def test_beta_functions_that_sympy_turns_into_catalan_numbers():
    assert sc.kl(stats.density(stats.StudentT("t", 3))(sp.Symbol("x")), "StudentT(3)").value == 0
    found = sc.kl("Density(sqrt(x)*(1 - x)^1.5/beta(1.5, 2.5), x, 0, 1)", "Beta(2, 2)")
    assert float(found.value) == pytest.approx(math.log(8 / (3 * math.pi)) + 1 / 3, rel=1e-14)


def test_a_symbolic_covariance_may_be_singular():
    p, q = (f"MultivariateNormal([0, 0], [[{v}, {v}], [{v}, {v}]])" for v in "ab")
    assert sc.kl(p, "Normal([0, 0], [1, 1])").value == mpmath.inf
    assert float(sc.kl(p, q).expr.subs({"a": 1, "b": 2})) == pytest.approx(math.log(2) / 2 - 1 / 4)
