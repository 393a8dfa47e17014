"""The printed recursions say what the programs do."""

from itertools import product

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.inference.discrete.description import ALPHA, BETA
from tests.inference.models import CHAIN, close, model


def test_the_umbrella_messages():
    recursions = sc.load("umbrella").recursions()
    assert recursions.observed == ("Umbrella",)
    close(recursions.forward.lambdify()([0.5, 0.5], Umbrella="yes"), [0.45, 0.1])
    close(recursions.backward.lambdify()([1, 1], {"Umbrella": "yes"}), [0.69, 0.41])
    assert r"P\left(Umbrella \mid Rain\right)" in sp.latex(recursions.forward)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_an_equation_evaluates_to_its_function(direction):
    network = model(
        {"mu": [0.5, -1]},
        S=CHAIN,
        R={
            "states": [3, 1],
            "parents": ["S", "R[t-1]"],
            "prior": [0.5, 0.5],
            "cpd": "Softmax([S, R[t-1]/2])",
        },
        Y={"parents": ["R", "S", "Y[t-1]"], "initial": "given", "cpd": "Normal(mu[S] + Y[t-1]/R, 1)"},
    )
    equation = getattr(network.recursions(observed="Y"), direction)
    message, values = np.array([[0.1, 0.2], [0.3, 0.4]]), {"Y": 0.25, "Y[t-1]": -1.5}
    found = equation.lambdify()(message, values)
    formula = equation.explicit().rhs

    def value(expr, point):
        if isinstance(expr, sp.Sum):
            symbols, ranges = zip(
                *((symbol, range(lo, hi + 1)) for symbol, lo, hi in expr.limits), strict=True
            )
            return sum(
                value(expr.function, point | dict(zip(symbols, at, strict=True))) for at in product(*ranges)
            )
        if expr.is_Mul:
            return np.prod([value(part, point) for part in expr.args])
        if isinstance(expr, ALPHA | BETA):
            return message[tuple(point[symbol] for symbol in expr.args[1:])]
        return float(expr.subs(point).xreplace(dict(network.network.values)))

    for states in np.ndindex(2, 2):
        point = dict(zip(equation.lhs.args[1:], states, strict=True))
        close(value(formula, point | {sp.Symbol(name): at for name, at in values.items()}), found[states])


def test_a_step_says_what_it_lacks():
    step = sc.load("hamilton").recursions().forward.lambdify()
    with pytest.raises(sc.Error, match=r"shape \(2, 2, 2, 2\)"):
        step([1, 1], Y=0)
    with pytest.raises(sc.Error, match=r"needs a value for Y\[t-1\]"):
        step(np.ones((2, 2, 2, 2)), Y=0)
