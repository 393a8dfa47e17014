"""A family's stable form with a model's arguments put in, ready for floats."""

from collections.abc import Callable, Mapping

import sympy as sp

from symbcpd.network.distributions.families.in_floats import Part
from symbcpd.network.distributions.record import X
from symbcpd.symbolic.floats.operations import Times, XLogY
from symbcpd.symbolic.floats.stable_forms import is_steep, stable, stable_log
from symbcpd.symbolic.numbers import substitute

Let = Callable[[sp.Expr], sp.Expr]


def named_in_floats(argument: sp.Expr, let: Let) -> sp.Expr:
    return argument if argument.is_Atom else let(stable(argument))


def in_floats(
    log_density: sp.Expr,
    arguments: Mapping[sp.Symbol, sp.Expr],
    x: sp.Expr,
    let: Let,
    names: tuple[sp.Expr, ...] = (),
) -> sp.Expr:
    """A stable form in `X` and some parameters, at `x` and their `arguments`, which may have `names` already.

    The log of exp(-800), of 1 - p for a logistic p, or of b - a, is lost once the arguments are floats. So
    such a log is taken of the arguments' formulas.
    """
    names = names or tuple(named_in_floats(each, let) for each in arguments.values())
    written, named = {X: x, **arguments}, {X: x, **dict(zip(arguments, names, strict=True))}
    values: dict[sp.Basic, sp.Basic] = dict(named)
    for part in sp.ordered(log_density.atoms(sp.log, XLogY)):
        *weight, base = part.args
        if not base.free_symbols - {X} or base.has(Part) or (base.has(X) and base.has(sp.log)):
            continue
        filled = substitute(base, written)
        is_difference = base.is_Add and not base.has(X) and filled != substitute(base, named)
        if is_difference or is_steep(filled):
            log_value = let(stable_log(filled))
            values[part] = Times(substitute(weight[0], named), log_value) if weight else log_value
    for part in sp.postorder_traversal(log_density) if log_density.has(Part) else ():
        if isinstance(part, Part) and part not in values:
            values[part] = let(substitute(part.args[0], values))
    return substitute(log_density, values)
