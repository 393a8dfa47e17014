"""The entries of the functions pFq. The arguments are p, the upper parameters, the lower ones and z."""

import itertools
from collections.abc import Iterable
from typing import Any

from flint import arb

# For each (p, q): where else it is positive, by its integral, and its reductions.
_KNOWN: dict[tuple[int, int], tuple[str, dict[str, str]]] = {
    (0, 0): ("True", {"True": "exp(z)"}),
    (1, 0): ("z < 1", {"z < 1": "(1 - z)^(-a0)"}),
    (0, 1): (
        "False",
        {
            "z > 0": "gamma(b0)*z^((1 - b0)/2)*besseli(b0 - 1, 2*sqrt(z))",
            "z < 0": "gamma(b0)*(-z)^((1 - b0)/2)*besselj(b0 - 1, 2*sqrt(-z))",
        },
    ),
    (1, 1): (
        "a0 > 0 and b0 > a0",
        {
            "b0 == a0 + 1 and a0 > 0 and z < 0": "a0*(-z)^(-a0)*lowergamma(a0, -z)",
            "a0 == 1 and b0 > 1 and z > 0": "(b0 - 1)*z^(1 - b0)*exp(z)*lowergamma(b0 - 1, z)",
            "a0 == 1 and b0 == 2 and z != 0": "(exp(z) - 1)/z",
            "minus(z)": "exp(z)*hyper([b0 - a0], [b0], -z)",
            "b0 == 2*a0 and z > 0": "gamma(a0 + 1/2)*exp(z/2)*(z/4)^(1/2 - a0)*besseli(a0 - 1/2, z/2)",
        },
    ),
    (2, 2): (
        "False",
        {"a0 == 1 and a1 == 1 and b0 == 2 and b1 == 2": "(Ei(z) - EulerGamma - log(Abs(z)))/z"},
    ),
    (2, 1): (
        "z < 1 and (a0 > 0 and b0 > a0 or a1 > 0 and b0 > a1)",
        {
            "z == 1 and b0 > a0 + a1 and b0 > a0 and b0 > a1": (
                "gamma(b0)*gamma(b0 - a0 - a1)/(gamma(b0 - a0)*gamma(b0 - a1))"
            ),
            "a0 == 1 and a1 == 1 and b0 == 2 and z != 0 and z < 1": "-log(1 - z)/z",
            "a0 == 1/2 and a1 == 1 and b0 == 3/2 and z < 0": "atan(sqrt(-z))/sqrt(-z)",
            "a0 == 1/2 and a1 == 1 and b0 == 3/2 and z > 0": "atanh(sqrt(z))/sqrt(z)",
            "b0 == a0 + 1 and a0 > 0 and z > 0 and z < 1": "a0*z^(-a0)*lowerbeta(a0, 1 - a1, z)",
            "b0 == a1 + 1 and a1 > 0 and z > 0 and z < 1": "a1*z^(-a1)*lowerbeta(a1, 1 - a0, z)",
            "z == -1 and b0 == 1 + a0 - a1": "gamma(b0)*gamma(1 + a0/2)/(gamma(1 + a0)*gamma(b0 - a0/2))",
            "z == -1 and b0 == 1 + a1 - a0": "gamma(b0)*gamma(1 + a1/2)/(gamma(1 + a1)*gamma(b0 - a1/2))",
            "z < 0": "(1 - z)^(-a0)*hyper([a0, b0 - a1], [b0], z/(z - 1))",
            "z < 1 and minus(b0 - a0 - a1)": "(1 - z)^(b0 - a0 - a1)*hyper([b0 - a0, b0 - a1], [b0], z)",
        },
    ),
}


def if_quick(z: Any) -> Any:
    """The argument of 2F1, or NaN for a wide ball of the kind over which Arb takes seconds."""
    return z if z.real.rad() < 1e-6 or abs(z) < 0.7 or z.real < 0 else type(z)(arb.nan())


def _ball(count: Any, *args: Any) -> Any:
    p, z = int(count.unique_fmpz()), args[-1]
    return if_quick(z).hypgeom_2f1(*args[:3]) if (p, len(args)) == (2, 4) else z.hypgeom(args[:p], args[p:-1])


def _call(top: Iterable[str], bottom: Iterable[str]) -> str:
    return f"hyper([{', '.join(top)}], [{', '.join(bottom)}], z)"


def fields(p: int, q: int) -> dict[str, Any]:
    """The fields of a `Function`. Lower parameters are positive."""
    top, bottom = sides = [f"a{at}" for at in range(p)], [f"b{at}" for at in range(q)]
    upper, lower = (" and ".join([*(f"{name} > 0" for name in side), "True"]) for side in sides)
    domain = [f"integer({a}) and {a} <= 0" for a in top]  # the series is then a polynomial
    if p == q + 1:
        domain += [f"z <= 1 and {' + '.join(['0', *bottom])} > {' + '.join(top)}", "z < 1"]
    values = {" or ".join(["z == 0", *(f"{a} == 0" for a in top)]): "1"}
    for a, b in itertools.product(top, bottom):
        values[f"{a} == {b}"] = _call(*([name for name in side if name not in (a, b)] for side in sides))
    for a, b in (*itertools.pairwise(top), *itertools.pairwise(bottom)):
        values[f"minus({b} - {a})"] = _call(*([{a: b, b: a}.get(x, x) for x in side] for side in sides))
    ratio = "({})/({})".format(*("*".join(["1", *side]) for side in sides))
    positive, reductions = _KNOWN.get((p, q), ("False", {}))
    return {
        "parameters": ("p", *top, *bottom, "z"),
        "ball": _ball,
        "domain": tuple(f"{lower} and {condition}" for condition in (domain if p > q else ["True"])),
        "derivatives": {"z": f"{ratio}*{_call(*([f'{name} + 1' for name in side] for side in sides))}"},
        "signs": {">": f"{upper} and z >= 0 or {positive}"},
        "analytic": lambda *args: p <= q or (p == q + 1 and args[-1].real < 1),
        "values": values,
        "reductions": reductions,
    }
