"""Small programs that between them use every feature of the array form, each with values to run on."""

from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.kernels.ir.program import (
    Axis,
    Draw,
    Let,
    Program,
    Scan,
    Tensor,
    When,
    While,
    constant,
    length,
    missing,
    t,
    where,
)


class Case(NamedTuple):
    program: Program
    parameters: dict
    inputs: dict


def eighths(rng, *shape, low=1):
    """Random values that floats and short rationals both hold exactly."""
    return rng.integers(low, 9, shape) / 8


def chain(lengths, states=3, pattern=None):
    """Forward with rare rescaling, then backward from the stored messages."""
    rng = np.random.default_rng(states)
    i, j = Axis("i", states), Axis("j", states)
    move, emit = Tensor("A", [states, states]), Tensor("B", [states, 4])
    y, out = Tensor("y", integer=True, rows=True), Tensor("out", [states], rows=True)
    p, g, total, scale = Tensor("p", [states]), Tensor("g", [states]), Tensor("total"), Tensor("scale")
    a = Tensor("a", [states], rows=True)
    support = None if pattern is None else constant("nonzero", pattern)[i, j]
    rescale = [
        Let(total[()], p[i], "sum"),
        Let(p[i], p[i] / total[()]),
        Let(scale[()], scale[()] * total[()]),
    ]
    forward = [
        Let(a[t, i], p[i] * emit[i, y[t]]),
        Let(p[j], a[t, i] * move[i, j], "sum", support),
        When(p[i] < sp.Rational(1, 64), rescale),
    ]
    backward = [
        Let(g[i], move[i, j] * g[j], "sum", support),
        Let(total[()], a[t, i] * g[i], "sum"),
        Let(out[t, i], a[t, i] * g[i] / total[()]),
        Let(g[i], g[i] * emit[i, y[t]]),
    ]
    body = [Let(scale[()], 1), Scan(forward), *rescale, Let(g[i], 1), Scan(backward, reverse=True)]
    program = Program(parameters=[move, emit], inputs=[y, p], body=body, outputs=[out, p, scale])
    parameters = {"A": eighths(rng, states, states), "B": eighths(rng, states, 4)}
    if pattern is not None:
        parameters["A"] *= pattern
    inputs = {"y": rng.integers(-1, 6, sum(lengths)), "p": eighths(rng, len(lengths), states)}
    return Case(program, parameters, inputs)


def best_path(lengths, states=3, pattern=None):
    """Max-plus with pointers, ties among them, and a walk back by gathers."""
    rng = np.random.default_rng(states)
    i, j = Axis("i", states), Axis("j", states)
    move, y = Tensor("A", [states, states]), Tensor("y", [states], rows=True)
    score, state = Tensor("score", [states]), Tensor("state", integer=True)
    back, path = Tensor("back", [states], integer=True, rows=True), Tensor("path", integer=True, rows=True)
    support = None if pattern is None else constant("nonzero", pattern)[i, j]
    forward = [
        Let(back[t, j], score[i] + move[i, j], "argmax", support),
        Let(score[j], score[i] + move[i, j], "max", support),
        Let(score[j], score[j] + y[t, j]),
    ]
    record = Let(path[t], state[()])
    body = [
        Let(score[i], 0),
        Scan(forward, first=[[Let(score[j], y[t, j])]]),
        Let(state[()], -score[i], "argmin"),
        Scan([record, Let(state[()], back[t, state[()]])], reverse=True, first=[[record]]),
    ]
    program = Program(parameters=[move], inputs=[y], body=body, outputs=[path, score])
    moves = np.where(True if pattern is None else pattern, eighths(rng, states, states), -np.inf)
    return Case(program, {"A": moves}, {"y": eighths(rng, sum(lengths), states)})


def neighbours(lengths):
    """Earlier and later rows, missing values, the first rows, `t` and `length`."""
    rng = np.random.default_rng(0)
    y, n = Tensor("y", rows=True), Tensor("n", integer=True, rows=True)
    out, late, kept = Tensor("out", [3], rows=True), Tensor("late", rows=True), Tensor("kept", rows=True)

    def known(value):
        return where(missing(value), 100, value)

    step = [
        Let(kept[t], known(kept[t - 1]) / 2 + known(y[t - 3])),
        Let(out[t, 0], y[t - 2] + kept[t]),
        Let(out[t, 1], known(y[t + 1]) + known(n[t + 2]) + known(n[t - 1])),
        Let(out[t, 2], t / length),
    ]
    first = [[Let(kept[t], 7), Let(out[t, Axis("i", 3)], -t)]] * 2
    body = [Scan(step, first=first), Scan([Let(late[t], known(kept[t + 1]) + out[t, 2])], reverse=True)]
    values = eighths(rng, sum(lengths))
    values[::5] = np.nan
    inputs = {"y": values, "n": rng.integers(-1, 3, sum(lengths))}
    return Case(Program(inputs=[y, n], body=body, outputs=[out, late]), {}, inputs)


def indices(lengths):
    """Constant, shifted, repeated and gathered indices; scatters; writing over what is being read."""
    rng = np.random.default_rng(1)
    i, j, k = Axis("i", 5), Axis("j", 5), Axis("k", 4)
    w, root, y = Tensor("w", [5, 5]), Tensor("root", [5]), Tensor("y", [2], integer=True, rows=True)
    m, counts, whole = Tensor("m", [5, 5]), Tensor("counts", [3, 5]), Tensor("whole", [5], integer=True)
    shuffle = constant("shuffle", [3, 0, 4, 1, 2])
    step = [
        Let(m[i, j], m[j, i] + w[i, i] / root[j]),
        Let(m[1, k], m[1, k + 1] - m[0, 4 - k]),
        Let(m[2, 3], m[3, 2] * w[y[t, 0], y[t, 1]] ** 2),
        Let(whole[i], 3 * m[i, j], "max"),
        Let(counts[y[t, 0], j], counts[y[t, 0], j] + m[shuffle[j], sp.Mod(whole[j], 5)] + root[whole[j]]),
    ]
    program = Program(
        parameters=[w],
        inputs=[y, m],
        prelude=[Let(root[i], w[i, j], "max"), Let(root[i], where(root[i] < 1, sp.S.Half, 2))],
        body=[Let(counts[Axis("c", 3), j], 0), Let(whole[i], i), Scan(step)],
        outputs=[m, counts, whole],
    )
    inputs = {"y": rng.integers(-2, 7, (sum(lengths), 2)), "m": eighths(rng, len(lengths), 5, 5, low=-8)}
    return Case(program, {"w": eighths(rng, 5, 5)}, inputs)


def factors(lengths, sizes=(2, 3, 2, 2)):
    """A joint state whose axes are contracted one at a time."""
    rng = np.random.default_rng(2)
    old, new = ([Axis(f"{stem}{at}", size) for at, size in enumerate(sizes)] for stem in "xz")
    moves = [Tensor(f"A{at}", [size, size]) for at, size in enumerate(sizes)]
    p, y, total = Tensor("p", sizes), Tensor("y", rows=True), Tensor("total")
    marginal = Tensor("marginal", sizes[1:2], rows=True)
    level = sp.Add(*(move[0, axis] for move, axis in zip(moves, old, strict=True)))
    step = [Let(p[*old], p[*old] * (y[t] + level))]
    for at, move in enumerate(moves):
        step.append(Let(p[*old[:at], new[at], *old[at + 1 :]], p[*old] * move[old[at], new[at]], "sum"))
    step += [Let(total[()], p[*old], "sum"), Let(marginal[t, old[1]], p[*old] / total[()], "sum")]
    program = Program(parameters=moves, inputs=[y], body=[Let(p[*old], 1), Scan(step)], outputs=[marginal, p])
    parameters = {move.name: eighths(rng, *move.shape) for move in moves}
    return Case(program, parameters, {"y": eighths(rng, sum(lengths))})


def rejection(lengths):
    """Draws in a bounded loop."""
    i = Axis("i", 3)
    key, attempt, x = Tensor("key", integer=True), Tensor("attempt", integer=True), Tensor("x", [3])
    out = Tensor("out", [3], rows=True)
    refused = x[i] > sp.Rational(1, 4)
    again = [
        Let(x[i], where(refused, Draw(key[()], 5, t, attempt[()], i), x[i])),
        Let(attempt[()], attempt[()] + 1),
    ]
    step = [Let(x[i], 1), Let(attempt[()], 0), While(refused, again, limit=6), Let(out[t, i], x[i])]
    keys = np.random.default_rng(3).integers(-(2**63), 2**63, len(lengths))
    return Case(Program(inputs=[key], body=[Scan(step)], outputs=[out]), {}, {"key": keys})


EVERY_FEATURE = [chain, best_path, neighbours, indices, factors, rejection]
