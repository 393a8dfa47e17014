"""The compiled kernel: two Gaussian mixtures at blocks of points, which fill the lanes of its vectors."""

from functools import lru_cache

import sympy as sp
from sympy.codegen.cfunctions import log1p

from symbcpd.kernels.ir.program import Axis, Let, Program, Scan, Tensor, t, where
from symbcpd.kernels.runners import Runner, prepare

LANES = 32
_TINY = sp.Rational(1, 10**300)


@lru_cache(maxsize=16)
def mixtures_kernel(size: int, count: int) -> Runner:
    """At points z, part k has the log-density height[k] - |scale[k] z + shift[k]|^2 / 2.

    The outputs are log(p/q), and (p + q) over the mixture with the weights `drawn`. Where p and q are close,
    the first comes from the weights' differences, `surplus`, so that the parts that both have cancel exactly.
    """
    i, j, k, lane = Axis("i", size), Axis("j", size), Axis("k", count), Axis("lane", LANES)
    scale, shift = Tensor("scale", [count, size, size]), Tensor("shift", [count, size])
    height, log_q = Tensor("height", [count]), Tensor("log_q", [count])
    weights = {name: Tensor(name, [count]) for name in ("p", "q", "surplus", "drawn")}
    sums = {name: Tensor(f"sum_{name}", [LANES])[lane] for name in weights}
    z, y = Tensor("z", [size, LANES], rows=True), Tensor("y", [count, size, LANES])[k, i, lane]
    square, log, density = (Tensor(name, [count, LANES])[k, lane] for name in ("square", "log", "density"))
    top, top_q, scaled_q = (Tensor(name, [LANES])[lane] for name in ("top", "top_q", "scaled_q"))
    log_ratio, share = Tensor("log_ratio", [LANES], rows=True), Tensor("share", [LANES], rows=True)
    p = sums["p"] + _TINY
    # q has a maximum of its own, since it may be too small for a float beside p.
    plain = sp.log(p / scaled_q) + (top - top_q)
    body = [
        Let(y, scale[k, i, j] * z[t, j, lane], "sum"),
        Let(square, (y + shift[k, i]) ** 2, "sum"),
        Let(log, height[k] - square / 2),
        Let(top, log, "max"),
        Let(density, sp.exp(log - top)),
        *(Let(sums[name], weight[k] * density, "sum") for name, weight in weights.items()),
        Let(top_q, log + log_q[k], "max"),
        Let(scaled_q, sp.exp(log + log_q[k] - top_q), "sum"),
        Let(log_ratio[t, lane], where(2 * sp.Abs(sums["surplus"]) < p, -log1p(sums["surplus"] / p), plain)),
        Let(share[t, lane], (sums["p"] + sums["q"]) / (sums["drawn"] + _TINY)),
    ]
    parameters = [scale, shift, height, log_q, *weights.values()]
    return prepare(Program(parameters=parameters, inputs=[z], body=[Scan(body)], outputs=[log_ratio, share]))
