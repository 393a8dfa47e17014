"""Every bound that a proof rests on, against plain mpmath values at points inside its region."""

from itertools import pairwise, product

import mpmath
import pytest
import sympy as sp
from flint import acb, arb
from hypothesis import given, settings
from hypothesis import strategies as st

from symbcpd.quadrature.arithmetics import Ellipse, Range, TreeFunction
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.growth import Horizon
from symbcpd.quadrature.rules import gram
from symbcpd.quadrature.trees import VARIABLE, call, lower
from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.reader import parse

x = sp.Symbol("x")
FORMULAS = [
    "3*(x - 1)^2",
    "-x^2/2 + 5*x",
    "x^5 - 2*x^3",
    "log(1 + x^2)*(x - 2)",
    "log(1 + exp(3*x - 4)) - 2*x",
    "1/(2 + x^2)^3 + atan(x)",
    "exp(-x)*sin(3*x) + cos(x)",
    "loggamma(x + 4) - 3*x",
    "erfc(x - 2) + erf(x/3)",
    "(x + 5)^(-7/3) + tanh(x)",
]


def in_mpmath(text):
    return sp.lambdify(x, parse(text), "mpmath")


def holds(ball, value):
    return ball.overlaps(
        type(ball)(value) + arb(0, 1e-25) * (1 + abs(value)) * (acb(1, 1) if isinstance(ball, acb) else 1)
    )


@pytest.mark.parametrize("text", FORMULAS)
def test_ranges_and_ellipses_hold_the_values(text):
    f, bounded = in_mpmath(text), []

    @settings(max_examples=25)
    @given(st.integers(-20, 40), st.sampled_from([0.02, 0.1, 0.4, 2]), st.sampled_from([0, 0.3, 0.9]))
    def check(tenths, along, flatness):
        function, centre = TreeFunction(lower(parse(text), x)), mpmath.mpf(tenths) / 10
        ellipse = Ellipse.with_axes(arb(centre), arb(along), arb(along * flatness))
        try:
            span = function.over(Range(arb(centre - along), arb(centre + along)))
            boxes = function.within(ellipse), function.taylor(ellipse).on(ellipse)
            boxes += (function.on_box(ellipse.centre + ellipse.offset),)
        except Undefined:
            return
        bounded.append(text)
        for turn in mpmath.linspace(0, 2, 17):
            z = centre + along * mpmath.mpc(mpmath.cospi(turn), flatness * mpmath.sinpi(turn))
            assert holds(span.low.union(span.high), f(z.real))
            assert all(holds(box, f(z)) for box in boxes)

    with mpmath.workdps(30), precision(128):
        check()
    assert len(bounded) > 5


@pytest.mark.parametrize("start", [4, 9])
@pytest.mark.parametrize(
    "text",
    [
        "x^3*exp(-2*x)",
        "exp(7*x - exp(x))",
        "exp(-x^2 + 3*x)*log(1 + exp(x))",
        "log(1 + 5*exp(-x)) - 5*exp(-x)",
        "1/(exp(x) - 20) - exp(-x)",
        "exp(exp(-x)) - 1 - exp(-x)",
        "1 - cos(exp(-x))",
        "erfc(x)*exp(x^2 - x)",
        "(erfc(-x) - 2)*x",
        "pi/2 - atan(exp(x))",
        "exp(-loggamma(exp(x)) + exp(x))",
        "exp(loggamma(exp(-x)) - 2*x)",
        "exp(-x*(2 + sin(x)))*log(x)",
        "Max(exp(-x), 2*sin(x)*exp(-x))",
    ],
)
def test_a_tail_bound_is_above_the_integral_and_not_absurdly_so(text, start):
    f = in_mpmath(text)
    with mpmath.workdps(60), precision(128):
        bound = Horizon(arb(start)).growth(lower(parse(text), x)).integral_bound()
        steps = [mpmath.mpf(2) ** (k / 4) / 2**16 for k in range(84)]
        # A sum from below: on each step, the smaller of the sizes at its ends.
        sizes = [abs(f(start + step)) for step in steps]
        least = sum(
            min(pair) * (b - a) for pair, a, b in zip(pairwise(sizes), steps, steps[1:], strict=False)
        )
        assert arb(least) < bound < arb(least) ** 0.3 * 100


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("log_erfc", lambda z: mpmath.log(mpmath.erfc(z))),
        ("softplus", lambda z: mpmath.log(1 + mpmath.exp(z))),
    ],
)
def test_wide_boxes_hold_the_logs_that_have_their_own_bounds(name, f):
    """The values are followed up from the real line, so that they stay on one branch of the log."""
    function, bounded = TreeFunction(call(name, VARIABLE)), 0
    with mpmath.workdps(30), precision(128):
        for centre, along, across in product(
            (-6, -1.4, -0.3, 0.2, 1, 2.6, 5, 40), (0.01, 0.5, 3), (0.01, 0.7, 1.5, 2.9)
        ):
            ellipse = Ellipse.with_axes(arb(centre), arb(along), arb(across))
            try:
                box, model = (
                    function.on_box(ellipse.centre + ellipse.offset),
                    function.taylor(ellipse).on(ellipse),
                )
            except Undefined:
                continue
            bounded += 1
            for side in (-0.8, 0, 0.8):
                value = 0
                for height in mpmath.linspace(0, across * (1 - side**2) ** 0.5, 14):
                    last, value = value, f(mpmath.mpc(centre + side * along, height))
                    value += 2j * mpmath.pi * mpmath.nint((last - value).imag / (2 * mpmath.pi))
                assert holds(box, value) and holds(model, value)
    assert bounded > 30


def test_grams_rule_sums_polynomials_exactly():
    nodes, weights = gram(6, 100, 128)
    with precision(128):
        exact = sum(((2 * arb(k) + 1) / 100 - 1) ** 10 for k in range(100)) / 50
        assert (
            abs(sum(weight * node**10 for node, weight in zip(nodes, weights, strict=True)) - exact) < 1e-30
        )
