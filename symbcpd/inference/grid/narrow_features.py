"""Detecting narrow features of a CPD's formulas, such as a spike that lies between the nodes of a mesh.

A panel may hide one if interval arithmetic gives a subformula a far wider range on it than the nodes show.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.inference.grid.mesh import ORDER
from symbcpd.inference.grid.tables import GridAxis, GridTable, axes_of
from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator
from symbcpd.kernels.enclosures.rules import Enclosure
from symbcpd.network.distributions.base import Distribution, Softmax
from symbcpd.symbolic.functions import MONOTONE

_MAX_RATIO = 4  # of the enclosed range to that at the nodes
_MAX_LOOSE_RATIO = 1e4  # where a value occurs twice, so that the bounds are not tight
_MONOTONE = (sp.Add, sp.Mul, *MONOTONE)
_ROUNDING = 1e-9
# Added to a class's probability, so that changes under 1e-13 count as rounding.
_FLOOR = sp.Rational(1, 10**4)
_INSET = 1e-9  # of a panel, so that a jump at its very edge does not count


def formulas_of(argument: Any, own: sp.Symbol) -> Iterator[sp.Expr]:
    """The formulas of a distribution that may hide a narrow feature. A Density's is written in `own`.

    Smooth logits can give a Softmax a narrow class, so its probabilities are listed too. Each is wrapped in a
    Tuple, which says that only the whole is to be examined, and not its parts.
    """
    if isinstance(argument, Distribution) and argument.family in ("Density", "Mass"):
        yield argument.density(own)
    elif isinstance(argument, Softmax):
        yield from argument.args[0]
        logits = [each for each in argument.args[0] if each != -sp.oo]
        for logit in logits:
            yield sp.Tuple(_FLOOR + 1 / sp.Add(*(sp.exp(other - logit) for other in logits)))
    elif isinstance(argument, Distribution | tuple):
        for each in argument if isinstance(argument, tuple) else argument.args:
            yield from formulas_of(each, own)
    else:
        yield argument


def _is_monotone(formula: sp.Expr, moving: frozenset[sp.Symbol]) -> bool:
    inner = [each for each in formula.args if each.free_symbols & moving]
    if len(inner) != 1:
        return not inner
    is_power = formula.is_Pow and (inner[0] is formula.exp or formula.exp in (-1, sp.S.Half, -sp.S.Half))
    return (is_power or isinstance(formula, _MONOTONE)) and _is_monotone(inner[0], moving)


@lru_cache(maxsize=1024)
def risky_parts(formulas: tuple[sp.Expr, ...], moving: frozenset[sp.Symbol]) -> tuple[sp.Expr, ...]:
    """The subformulas that may have a narrow feature in `moving`: all but polynomial and monotone ones."""
    inner = (each if isinstance(each, sp.Tuple) else sp.preorder_traversal(each) for each in formulas)
    parts = dict.fromkeys(part for each in inner for part in each)
    return tuple(
        part
        for part in parts
        if isinstance(part, sp.Expr) and part.free_symbols & moving
        if not (_is_monotone(part, moving) or part.is_polynomial(*moving))
    )


@lru_cache(maxsize=4096)
def _occurrences(formula: sp.Expr, symbol: sp.Symbol) -> int:
    return int(formula.count(symbol))


def hidden_features(
    parts: tuple[sp.Expr, ...], log_density: sp.Expr, values: Mapping[sp.Symbol, GridTable], axis: GridAxis
) -> GridTable | None:
    """Where one of `parts` may hide a feature, an upper bound on `log_density`; elsewhere -inf.

    The bounds hold on each panel of `axis`, at every node of the other axes.
    """
    mesh: Any = axis.mesh
    axes = (*(each for each in axes_of(values.values()) if each is not axis), axis)
    insets, nodes, boxes = mesh.widths[:, None] * [_INSET, 0], {}, {}
    for at, (symbol, value) in enumerate(values.items()):
        array = value.in_panels(axes)
        nodes[symbol] = boxes[symbol] = Enclosure.of(array)
        if value.axes == (axis,) and np.array_equal(value.array, mesh.nodes):
            boxes[symbol] = Enclosure.between(mesh.lo[:, None] + insets, mesh.hi[:, None] - insets, -1)
        elif axis in value.axes:
            boxes[symbol] = Enclosure.between(array.min(-1, keepdims=True), array.max(-1, keepdims=True), at)
    at_nodes, on_boxes, hides = EnclosureEvaluator(nodes), EnclosureEvaluator(boxes), np.False_
    for part in parts:
        with suppress(LimitError):  # the model then states no error: see `has_interval_rules`
            bounds, seen = on_boxes(part), np.atleast_1d(at_nodes(part).mid)
            inner, whole = (np.atleast_1d(bounds.hi - bounds.lo)[..., at] for at in (0, -1))
            is_tight = sum(_occurrences(part, each) for each in values if axis in values[each].axes) == 1
            ratio = _MAX_RATIO if is_tight else _MAX_LOOSE_RATIO
            allowed = ratio * np.ptp(seen, axis=-1) + _ROUNDING * np.abs(seen[..., 0]) + 1e-300
            # A pole is not narrow: it shows at the nodes round it.
            hides = hides | ((inner > allowed) & (whole < np.inf))
    if not hides.any():
        return None
    top: Any = np.inf
    with suppress(LimitError):
        top = np.atleast_1d(on_boxes(log_density).hi)[..., 0]
    logs = np.repeat(np.where(hides, np.minimum(top, 700), -np.inf), ORDER, axis=-1)
    return GridTable(axes, np.broadcast_to(logs, [each.size for each in axes]))


def centres_of(density: Distribution, own: sp.Symbol) -> list[sp.Expr]:
    """Where a Density may peak: its linear parts' roots, its quadratic ones' vertices, and its middle."""
    formula = density.density(own, inside=True)
    sums = formula.atoms(sp.Add) | {each.lhs - each.rhs for each in formula.atoms(sp.Rel)}
    polynomials = (each.as_poly(own) for each in sp.ordered(sums) if each.is_polynomial(own))
    terms = [each.all_coeffs() for each in polynomials if each is not None and each.degree() in (1, 2)]
    centres = [-second / first / (1 + len(rest)) for first, second, *rest in terms]
    if not any(end in (sp.oo, -sp.oo) for end in density.args[2:]):
        centres.append(sum(density.args[2:]) / 2)
    return list(dict.fromkeys(centres))
