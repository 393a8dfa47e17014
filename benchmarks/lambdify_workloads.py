"""The formulas of lambdify.py. Each is (formulas, the range of each argument, whether its Jacobian is timed).

An argument whose range is one number is passed as that number, as a parameter would be.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp
from sympy import atan2, cos, exp, log, loggamma, pi, sin, sqrt

import symbcpd as sc


class Workload(NamedTuple):
    formulas: list[sp.Expr]
    ranges: dict[sp.Symbol, Any]
    jacobian: bool = False


x, y, z, a, b, k, m, s = sp.symbols("x y z a b k m s")


def ucpd(model: str, node: str, width: float, **ranges: Any) -> Workload:
    loaded = sc.load(model)
    expr = sc.unify(loaded, node, width=width).expr.xreplace(loaded.network.values)
    return Workload([expr], {each: ranges[each.name] for each in sorted(expr.free_symbols, key=str)})


def range_and_bearing() -> Workload:
    u, v = sp.symbols("u v")
    distance = sqrt(x**2 + y**2)
    formulas = [distance, atan2(y, x), (x * u + y * v) / distance]
    return Workload(formulas, dict.fromkeys([x, y, u, v], (-10, 10)), True)


def quadrotor() -> Workload:
    state = sp.symbols("x y z u v w roll pitch yaw p q r")
    _, _, _, u, v, w, roll, pitch, yaw, p, q, r = state
    turn = sp.rot_ccw_axis3(yaw) * sp.rot_ccw_axis2(pitch) * sp.rot_ccw_axis1(roll)
    formulas = [
        *(turn * sp.Matrix([u, v, w])),
        r * v - q * w - 9.81 * sin(pitch),
        p * w - r * u + 9.81 * cos(pitch) * sin(roll),
        q * u - p * v + 9.81 * cos(pitch) * cos(roll) - 10,
        p + (q * sin(roll) + r * cos(roll)) * sp.tan(pitch),
        q * cos(roll) - r * sin(roll),
        (q * sin(roll) + r * cos(roll)) / cos(pitch),
        *(-0.8 * q * r, 0.7 * p * r, 0.1 * p * q),
    ]
    return Workload(formulas, dict.fromkeys(state, (-1, 1)), True)


def kuramoto() -> Workload:
    phases = sp.symbols("phase:8")
    formulas = [1 + sum(sin(other - own) for other in phases) / 8 for own in phases]
    return Workload(formulas, dict.fromkeys(phases, (-3, 3)), True)


STUDENT = loggamma((k + 1) / 2) - loggamma(k / 2) - log(k * pi) / 2 - log(s)
TUNED: dict[str, Callable[[], Workload]] = {
    "UCPD paper-1": lambda: ucpd("paper-1", "X", 0.3, X=(0, 3)),
    "UCPD paper-3": lambda: ucpd("paper-3", "X", 1, X=(0, 10), Y=(-8, 8)),
    "UCPD paper-5": lambda: ucpd("paper-5", "Z", 0.3, U=(0, 3), Y=(-2, 2), Z=(-4, 4)),
    "Normal log-density": lambda: Workload(
        [-((x - m) ** 2) / (2 * s**2) - log(s) - log(2 * pi) / 2], {x: (-3, 3), m: (-1, 1), s: (0.5, 2)}
    ),
    "gamma log-density": lambda: Workload(
        [(a - 1) * log(x) - x / s - a * log(s) - loggamma(a)], {x: (0.1, 9), a: (0.5, 20), s: 1.5}
    ),
    "Student log-density": lambda: Workload(
        [STUDENT - (k + 1) / 2 * log(1 + (x - m) ** 2 / (k * s**2))], {x: (-9, 9), m: 0.3, s: 1.2, k: 4.5}
    ),
    "mixture log-density": lambda: Workload(
        [
            log(
                sum(w * exp(-((x - c) ** 2) / (2 * s**2)) for w, c in [(0.2, -2), (0.5, 0), (0.3, 3)])
                / (sqrt(2 * pi) * s)
            )
        ],
        {x: (-6, 6), s: 0.8},
    ),
    "range and bearing, 3x4": range_and_bearing,
    "Kuramoto, 8x8": kuramoto,
    "quadrotor, 12x12": quadrotor,
}


def lorenz_96() -> Workload:
    v = sp.symbols("v:12")
    formulas = [(v[(i + 1) % 12] - v[i - 2]) * v[i - 1] - v[i] + 8 for i in range(12)]
    return Workload(formulas, dict.fromkeys(v, (-5, 5)), True)


def double_pendulum() -> Workload:
    state = first, second, u, v = sp.symbols("first second u v")
    gap = first - second
    below = 3 - cos(2 * gap)
    upper = -9.81 * (3 * sin(first) + sin(first - 2 * second)) - 2 * sin(gap) * (v**2 + u**2 * cos(gap))
    lower = 2 * sin(gap) * (2 * u**2 + 19.62 * cos(first) + v**2 * cos(gap))
    return Workload([u, v, upper / below, lower / below], dict.fromkeys(state, (-3, 3)), True)


def camera() -> Workload:
    """A point seen by a turned and shifted camera with radial distortion."""
    symbols = sp.symbols("x y z roll pitch yaw dx dy dz")
    turn = sp.rot_ccw_axis3(symbols[5]) * sp.rot_ccw_axis2(symbols[4]) * sp.rot_ccw_axis1(symbols[3])
    seen = turn * sp.Matrix(symbols[:3]) + sp.Matrix(symbols[6:]) + sp.Matrix([0, 0, 6])
    u, v = seen[0] / seen[2], seen[1] / seen[2]
    gain = 500 * (1 + 0.1 * (u**2 + v**2) + 0.01 * (u**2 + v**2) ** 2)
    return Workload([gain * u + 320, gain * v + 240], dict.fromkeys(symbols, (-1, 1)), True)


def arrhenius() -> Workload:
    """Five species and a temperature, in a chain of reactions."""
    *c, heat = sp.symbols("c:5 heat")
    rates = [(i + 1) * 1e3 * heat**0.7 * exp(-(3000 + 500 * i) / heat) * c[i] * c[i + 1] for i in range(4)]
    flows = [0, *rates, 0]
    formulas = [*(flows[i] - flows[i + 1] for i in range(5)), sum(rates) * 2.5]
    return Workload(formulas, dict.fromkeys(c, (0.1, 2)) | {heat: (300, 900)}, True)


LATER: dict[str, Callable[[], Workload]] = {
    "UCPD paper-2": lambda: ucpd("paper-2", "V", 0.4, X=(0, 4), V=(0, 4), U=(0, 4)),
    "UCPD Mildew": lambda: ucpd("eight-cases", "Mildew", 0.4, Mildew=(0, 1), Sky=(0, 2), Humidity=(40, 90)),
    "Weibull log-density": lambda: Workload(
        [log(k / s) + (k - 1) * log(x / s) - (x / s) ** k], {x: (0.1, 5), k: 1.7, s: 2.0}
    ),
    "skew-normal log-density": lambda: Workload(
        [-(((x - m) / s) ** 2) / 2 - log(s * sqrt(2 * pi)) + log(sp.erfc(-a * (x - m) / (s * sqrt(2))))],
        {x: (-3, 3), m: (-1, 1), s: 1.3, a: 2.0},
    ),
    "negative binomial log-mass": lambda: Workload(
        [loggamma(x + k) - loggamma(k) - loggamma(x + 1) + k * log(k / (k + m)) + x * log(m / (k + m))],
        {x: (0, 40), m: (1, 20), k: 3.5},
    ),
    "logistic log-likelihood": lambda: Workload(
        [y * (a + b * x) - log(1 + exp(a + b * x))], {x: (-4, 4), y: (0, 1), a: 0.3, b: -1.2}
    ),
    "double pendulum, 4x4": double_pendulum,
    "reactions, 6x6": arrhenius,
    "camera, 2x9": camera,
    "Lorenz 96, 12x12": lorenz_96,
}
"""These were written after the compiler had been tuned on the others."""
