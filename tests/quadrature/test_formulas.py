import pytest
import sympy as sp
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from symbcpd.quadrature.errors import TimeLimitError, UnboundedError
from symbcpd.quadrature.formulas import enclose_integral, enclose_sum
from symbcpd.symbolic.balls import enclose
from symbcpd.symbolic.reader import parse

x = sp.Symbol("x")

# Each value is from a table of integrals.
INTEGRALS = [
    ("exp(-x^2/2)", "-oo", "oo", "sqrt(2*pi)"),
    ("exp(-(x - 500)^2/0.0002)/sqrt(0.0002*pi)", "-oo", "oo", "1"),
    ("exp(-5000*x^2 + 5000000*x - 1250000000)", "-oo", "oo", "sqrt(pi/5000)"),
    ("exp(-(x - 1e9)^2*1e6)", "0", "oo", "sqrt(pi)/1000"),
    ("exp(-x^2*1e40)", "-oo", "oo", "sqrt(pi)*1e-20"),
    ("exp(-x^2/2)", "100", "oo", "sqrt(pi/2)*erfc(100/sqrt(2))"),
    ("exp(-0.6*x^2)", "-1/2", "-2", "sqrt(pi/0.6)/2*(erf(sqrt(0.6)/2) - erf(2*sqrt(0.6)))"),
    ("exp(-x^4)", "-oo", "oo", "gamma(1/4)/2"),
    ("x^(-0.9)*exp(-x/2)", "0", "oo", "gamma(0.1)*2^0.1"),
    ("x^999*exp(-x)", "0", "oo", "gamma(1000)"),
    ("x^(pi - 1)*exp(-sqrt(2)*x)", "0", "oo", "gamma(pi)/2^(pi/2)"),
    ("x^(-1/2)*(1 - x)^(-0.8)", "0", "1", "gamma(1/2)*gamma(0.2)/gamma(0.7)"),
    ("1/sqrt(1 - x^2)", "-1", "1", "pi"),
    ("1/sqrt(1 - x^4)", "0", "1", "gamma(1/4)^2/(4*sqrt(2*pi))"),
    ("sqrt(2 - x^2)", "-sqrt(2)", "sqrt(2)", "pi"),
    ("log(x)*log(1 - x)", "0", "1", "2 - pi^2/6"),
    ("1/(1e-4 + (x - 1000)^2)", "-oo", "oo", "100*pi"),
    ("(1 + 2*x^2)^(-3/4)", "-oo", "oo", "sqrt(pi/2)*gamma(1/4)/gamma(3/4)"),
    ("1/(1 + x^4)", "-oo", "oo", "pi/sqrt(2)"),
    ("exp(-log(x)^2/8)/x", "0", "oo", "sqrt(8*pi)"),
    ("x^2*exp(-x)/(1 + exp(-x))^2", "-oo", "oo", "pi^2/3"),
    ("exp(-x - exp(-x))", "-oo", "oo", "1"),
    ("1/cosh(x)", "-oo", "oo", "pi"),
    ("1 - tanh(x)^2", "0", "3", "tanh(3)"),
    ("x/(exp(x) - 1)", "0", "oo", "pi^2/6"),
    ("x^2/sinh(x)^2", "-oo", "oo", "pi^2/3"),
    ("exp(-Abs(x - 3)/2)", "-oo", "oo", "4"),
    ("Abs(Abs(x) - 1)", "-2", "2", "2"),
    ("1/sqrt(Abs(x - 1/3))", "0", "1", "2*sqrt(1/3) + 2*sqrt(2/3)"),
    ("Max(x, 1 - x, 0.7)", "0", "1", "0.79"),
    ("Min(exp(x), 2)", "0", "1", "3 - 2*log(2)"),
    ("Piecewise((x, x < 1), (exp(1 - x), True))", "0", "oo", "3/2"),
    ("(1 + erf(x/sqrt(2)))*exp(-(x - 1)^2/2)", "-oo", "oo", "sqrt(2*pi)*(1 + erf(1/2))"),
    ("erfc(x)", "0", "oo", "1/sqrt(pi)"),
    ("exp(-x)*cos(3*x)", "0", "oo", "1/10"),
    ("log(sin(x))", "0", "pi", "-pi*log(2)"),
    ("log(1 + cos(x))", "0", "pi", "-pi*log(2)"),
    ("atan(x)/(1 + x^2)", "0", "oo", "pi^2/8"),
    ("asin(x)", "0", "1", "pi/2 - 1"),
    ("exp(-1/x)/x^3", "0", "oo", "1"),
    ("loggamma(x)", "0", "1", "log(2*pi)/2"),
]
SUMS = [
    ("exp(-3)*3^x/factorial(x)", "0", "oo", "1"),
    ("x*exp(x*log(100000) - 100000 - loggamma(x + 1))", "0", "oo", "100000"),
    ("x*0.999^x", "0", "oo", "999000"),
    ("(-1/2)^x", "0", "oo", "2/3"),
    ("binomial(1000, x)/2^1000", "0", "1000", "1"),
    ("1/x^8", "1", "oo", "pi^8/9450"),
    ("2^(-Abs(x - 2))", "-oo", "oo", "3"),
    ("2^(-Abs(x - log(8)/log(2)))", "0", "oo", "23/8"),
    ("2^(-Abs(x - (1 + sqrt(2))^2 + 2*sqrt(2)))", "0", "oo", "23/8"),
    ("2^(-Abs(x - 2.5))", "0", "oo", "15*sqrt(2)/8"),
    ("Piecewise((1, x <= 5), (2^(-x), True))", "0", "oo", "6 + 1/32"),
    ("x", "1", "10", "55"),
]


def assert_holds_and_is_narrow(ball, truth, digits):
    with ctx.workprec(600):
        truth = enclose(truth)
        assert ball.overlaps(truth), "the enclosure is false"
        assert ball.rad() < abs(truth) * arb(10) ** -digits, "the enclosure is too wide"


@pytest.mark.parametrize(("f", "lo", "hi", "value"), INTEGRALS)
def test_integrals(f, lo, hi, value):
    assert_holds_and_is_narrow(enclose_integral(parse(f), x, parse(lo), parse(hi), 20), parse(value), 19)


@pytest.mark.parametrize(("f", "lo", "hi", "value"), SUMS)
def test_sums(f, lo, hi, value):
    assert_holds_and_is_narrow(enclose_sum(parse(f), x, parse(lo), parse(hi), 20), parse(value), 19)


@pytest.mark.parametrize(
    ("f", "lo", "hi"),
    [
        ("x/(1 + x^2)", "-oo", "oo"),
        ("1/x", "0", "1"),
        ("1/x^2", "-1", "1"),
        ("1/(exp(x) - 2)", "0", "1"),
        ("exp(-x^2) + 1e-300", "0", "oo"),
        ("exp(-x + 1e-30*x^2)", "0", "oo"),
        ("sqrt(x)", "-1", "1"),
        ("log(x*(x - 1))", "0", "1"),
        ("1/(x*log(x))", "2", "oo"),
    ],
)
def test_what_diverges_or_is_not_real_is_refused(f, lo, hi):
    with pytest.raises(UnboundedError):
        enclose_integral(parse(f), x, parse(lo), parse(hi), 15)


@pytest.mark.parametrize("f", ["1/x", "1.0001^x", "1/(x - 500)^3"])
def test_a_sum_that_diverges_or_meets_a_pole_is_refused(f):
    with pytest.raises(UnboundedError):
        enclose_sum(parse(f), x, 1, sp.oo, 15)


def test_an_odd_integrand_gives_a_small_ball_around_zero():
    ball = enclose_integral(x * sp.exp(-(x**2)), x, -sp.oo, sp.oo, 20)
    assert ball.contains(0)
    assert ball.rad() < 1e-20


def test_the_time_limit_ends_an_integral_of_endless_waves():
    with pytest.raises(TimeLimitError):
        enclose_integral(sp.sin(x) / (1 + x**2), x, 0, sp.oo, 30, seconds=0.2)


def test_the_callers_precision_is_left_alone():
    before = ctx.prec
    enclose_integral(sp.exp(-x), x, 0, sp.oo, 50)
    assert ctx.prec == before


tenths = st.integers(1, 60).map(lambda n: sp.Rational(n, 10))


@settings(max_examples=15)
@given(power=tenths, shape=tenths, decade=st.integers(-6, 6), digits=st.integers(3, 40))
def test_generalised_gamma_integrals_at_any_precision(power, shape, decade, digits):
    rate = sp.Integer(10) ** decade
    ball = enclose_integral(x ** (power - 1) * sp.exp(-rate * x**shape), x, 0, sp.oo, digits)
    assert_holds_and_is_narrow(ball, sp.gamma(power / shape) / (shape * rate ** (power / shape)), digits)
