"""Faster log-densities for factorial Gaussians, long vectors and mixtures of many components.

Factorial: the mean is a sum over many chains. Cut them into two groups, so that it is a[A] + b[B], where b
averages 0 and a averages c. The log-density l is quadratic in the mean, so l(a + b) = l(a) + l(c + b) - l(c)
+ h[A, B], for a table h that the data does not enter. A step then takes an exp for each A and each B, not for
each pair, which makes the log-likelihood of 8 binary chains 1.4x faster.

Loops: a formula for each element or component would compile slowly. For whitening, with a covariance
L diag(s^2) L' for a unit lower triangle L, the elements of L^-1 (y - mean) are independent normals of sd s.
NumPy factors the covariances for one set of values, or else an export's `prepare` does. A nearly singular
covariance of any size comes here too, and is factored in high precision.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import isqrt
from typing import Any

import gmpy2
import numpy as np
import sympy as sp

from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import Densities, DensityTerm, Factor, loses_noise, rewritten
from symbcpd.inference.core.loops import Loops, Unalike, axes_of_vector, elimination, is_wide
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.discrete.plan.elimination_order import entries
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, missing, where
from symbcpd.kernels.ir.tensors import Missing, Scope, axes_of
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.rounding import UNRELIABLE_PIVOT
from symbcpd.symbolic.floats.stable_forms import stable_log
from symbcpd.symbolic.values import symbols_of

Coefficients = Mapping[str, Coefficient]

_FEWEST_STATES = 64
_MOST_ELEMENTS = 8  # each is written out seven times, which for more takes seconds to compile
_LARGEST_CROSS_TERM = 50
"""The bound on h. The factor's largest entry may be exp(-2 h), which brings underflow that much nearer."""
_WIDEST, _FARTHEST = 2**5, 2**10
"""In sds, how far a mean may lie from their average (parts cancel by its square), and from 0 (rounding)."""
_ROUNDING = 2.0**-50
_MOST_ENTRIES = 2**24
_NEARLY_SINGULAR = 2**12
"""If an entry of the correlations' inverse root passes this, an sd in floats may be off by 1e-8."""
_BITS = 1024
_BAND, _MOST_BANDS = 6, 4


def is_separable(factor: Factor, coefficients: Coefficients) -> bool:
    """Whether the identity holds at these coefficients' values, and is safe in floats."""
    if not isinstance(factor, Densities) or len(factor.scope) < 2 or entries(factor.scope) < _FEWEST_STATES:
        return False
    term, distribution = factor.terms[0], factor.terms[0].cases[0].distribution
    if len(factor.terms) > 1 or len(term.cases) > 1 or term.cases[0].conditions:
        return False
    if distribution.family != "Normal" or len(term.elements) > _MOST_ELEMENTS or term.absent is not sp.false:
        return False
    table = partial(table_of, scope=factor.scope, coefficients=coefficients)
    cross = 0.0
    with np.errstate(all="ignore"):
        for mean, sd in zip(*map(_elements, distribution.args), strict=True):
            means = table(mean).reshape(entries(_halves(factor.scope)[0]), -1)
            down, across = means[:, :1] - means[0, 0], means[:1] - means[0, 0]
            errors = np.abs(means - means[0, 0] - down - across)
            if axes_of(sd) or not errors.max() <= _ROUNDING * np.abs(means).max():
                return False
            unit = table(sd).flat[0]
            if np.abs(means - means.mean()).max() > _WIDEST * unit or np.abs(means).max() > _FARTHEST * unit:
                return False
            cross += np.abs((down - down.mean()) / unit * ((across - across.mean()) / unit)).max()
    return bool(cross <= _LARGEST_CROSS_TERM)


def separate(block: Block, factor: Densities) -> tuple[list[Entry], sp.Expr]:
    """Three tables of logs and a number, which add up to the factor's log-density."""
    (term,), (first, second), root = factor.terms, _halves(factor.scope), block.root
    (case,) = term.cases
    means, spread = case.distribution.args

    def shaped(elements: Sequence[sp.Expr]) -> sp.Expr | tuple[sp.Expr, ...]:
        return tuple(elements) if isinstance(means, tuple) else elements[0]

    def log_density(mean: Sequence[sp.Expr], value: Sequence[sp.Expr]) -> sp.Expr:
        moved = replace(case, distribution=replace(case.distribution, args=(shaped(mean), spread)))
        return replace(term, value=shaped(value), cases=(moved,)).log_density(block.part, ranked=False)[0]

    def averaged(expr: sp.Expr, kept: Scope) -> Entry:
        whole = root.let("mean", factor.scope, expr)
        return root.let("mean", kept, whole * sp.Rational(entries(kept), entries(factor.scope)), "sum")

    whole, by_first, by_second, centre = (
        [averaged(mean, kept) for mean in _elements(means)] for kept in (factor.scope, first, second, ())
    )
    parts = [root.name(log_density(mean, centre)) for mean in (whole, by_first, by_second, centre)]
    tables = [
        block.let("log_density", first, log_density(by_first, term.elements)),
        block.let("log_density", second, log_density(by_second, term.elements)),
        root.let("cross", factor.scope, parts[0] - parts[1] - parts[2] + parts[3]),
    ]
    return tables, -block.name(log_density(centre, term.elements))


def _halves(scope: Scope) -> tuple[Scope, Scope]:
    """The scope cut into two groups of about equal size."""
    root = isqrt(entries(scope))
    at = min(range(1, len(scope)), key=lambda at: abs(entries(scope[at:]) - root))
    return scope[:at], scope[at:]


def _elements(argument: sp.Expr | tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
    return argument if isinstance(argument, tuple) else (argument,)


def axes_read(formulas: Iterable[sp.Expr], scope: Scope) -> Scope:
    """The axes that they read. The first steps may gather a term with others, in another scope."""
    return tuple(filter(symbols_of(formulas).__contains__, scope))


def factor_tensors(whole: Distribution, scope: Scope) -> tuple[Scope, Tensor, Tensor]:
    """The axes that the covariances read, and the tensors for their `regular_factors`."""
    scope, size = axes_read(np.array(whole.covariances, object).flat, scope), whole.size or 1
    shape = [axis.size for axis in scope] + [len(whole.covariances)] * isinstance(whole, Mixture)
    name = f"{whole.covariances[0][0][0]} over {[axis.name for axis in scope]}"
    return scope, Tensor(f"sds of {name}", [*shape, size]), Tensor(f"weights of {name}", [*shape, size, size])


def arrays_for_loops(term: DensityTerm, scope: Scope, coefficients: Coefficients) -> Arrays | None:
    """The arrays that `looped` reads besides the coefficients; None if the term is to be written out."""
    whole = term.cases[0].distribution
    parts = whole.components if isinstance(whole, Mixture) else (whole,)
    if len(term.cases) > 1 or not (is_wide(whole) or whole.covariances):
        return None
    if entries(axes_read(term.symbols, scope)) * len(parts) * len(term.elements) > _MOST_ENTRIES:
        return None
    arrays = {}
    if len(whole.covariances) == len(parts):
        own, *tensors = factor_tensors(whole, scope)
        if tensors[1].size > _MOST_ENTRIES:
            return None
        table = partial(table_of, [part.variance for part in parts], own, coefficients)
        if (factors := regular_factors(table())) is None and term.absent is sp.false:
            factors = _factored_precisely(table(exact=True))
        elif not is_wide(whole):
            return None
        if not (factors and all(np.isfinite(each).all() for each in factors) and (factors[0] > 0).all()):
            return None
        arrays = {x.name: each.reshape(x.shape) for x, each in zip(tensors, factors, strict=True)}
    try:
        looped(Block(), term, scope)
    except Unalike:
        return None
    return arrays


def whitening_matrices(covariances: np.ndarray) -> np.ndarray:
    """For each covariance in floats, the inverse of its Cholesky factor; NaN unless it is regular."""
    factors = regular_factors(covariances, float(UNRELIABLE_PIVOT) ** -0.5)
    if factors is None and len(covariances) > 1:
        return np.concatenate([whitening_matrices(each[None]) for each in covariances])
    if factors is None and np.isfinite(covariances).all():
        factors = _factored_precisely(np.frompyfunc(Fraction, 1, 1)(covariances))
    return covariances * np.nan if factors is None else factors[1] / factors[0][..., None]


def regular_factors(
    covariances: np.ndarray, limit: float = _NEARLY_SINGULAR
) -> tuple[np.ndarray, np.ndarray] | None:
    """(s, L^-1) for each covariance, by Cholesky factorisation; None if one may be singular."""
    try:
        root = np.linalg.cholesky(covariances)
        spreads = np.diagonal(root, axis1=-2, axis2=-1)
        # LAPACK inverts an upper triangle without pivoting, which elements in different units would mislead.
        weights = np.linalg.inv((root / spreads[..., None, :]).swapaxes(-1, -2)).swapaxes(-1, -2)
    except np.linalg.LinAlgError:
        return None
    sds = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    is_regular = (np.abs(weights) * sds[..., None, :] <= limit * spreads[..., None]).all()
    return (spreads, weights) if is_regular else None


def _factored_precisely(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """As `regular_factors`, rounded only at the end; None, unless all are rational and regular."""
    if not all(isinstance(entry, Fraction | int) for entry in covariances.flat):
        return None
    size = covariances.shape[-1]
    identity = np.broadcast_to(np.eye(size, dtype=int), covariances.shape)
    with gmpy2.context(precision=_BITS):
        augmented = np.concatenate([covariances, identity], axis=-1)
        rows = np.frompyfunc(gmpy2.mpq, 1, 1)(augmented) * gmpy2.mpfr(1)
        floors = np.diagonal(rows, axis1=-2, axis2=-1) * 2.0 ** -(_BITS // 2)
        for k in range(size):
            pivot = rows[..., k : k + 1, :]
            if not np.all(rows[..., k, k] > floors[..., k]):
                return None
            rows[..., k + 1 :, :] -= rows[..., k + 1 :, k : k + 1] / pivot[..., k : k + 1] * pivot
    return np.sqrt(np.diagonal(rows, axis1=-2, axis2=-1).astype(float)), rows[..., size:].astype(float)


def looped(block: Block, term: DensityTerm, scope: Scope) -> sp.Expr:
    """The term's log-density, over the axes of `scope` that it reads, with the checks of its `guard`."""
    loops, whole = Loops(block), term.cases[0].distribution
    outer, weight, part = loops.arguments(whole)
    own, every = axes_read(term.symbols, scope), axes_of_vector(whole.size or 1)[0]
    value, is_complete = loops.rolled(term.elements, (every,)), term.absent is sp.false
    absent = sp.false if is_complete else missing(value)
    found = of_components(block, term, scope, outer, part, value)
    if outer:
        found = mixed(block, (*own, *outer), weight, found)
    elif term.may_lose_noise:
        mean, spread = part.args
        variance = spread.xreplace(dict.fromkeys(axes_of_vector(every.size), every))
        variance = variance if whole.covariances else spread**2
        is_lost = loses_noise(value, mean, loops.size_of(mean), variance, block.name)
        found += block.let("log_density", own, where(is_lost, sp.nan, 0), "sum")
    for condition in loops.conditions(term.cases[0].conditions):
        check = DensityTerm(term.node, value, (Case(part, (condition,)),), None)
        found += block.let("checked", own, check.failures(block.name), "sum")
    if is_complete:
        return found
    return where(equal(block.let("seen", (), where(absent, 0, 1), "sum"), 0), 0, found)


def of_components(
    block: Block, term: DensityTerm, scope: Scope, outer: Scope, part: Distribution, value: sp.Expr
) -> sp.Expr:
    """The log-density of each component at `value`, from the term's `Loops.arguments`."""
    whole, is_complete = term.cases[0].distribution, term.absent is sp.false
    own, absent = (*axes_read(term.symbols, scope), *outer), sp.false if is_complete else missing(value)

    def summed(log_density: sp.Expr) -> Entry:
        return block.let("log_density", own, log_density, "sum")

    if part.family != "MultivariateNormal":
        return summed(_log_density(block, part, value, absent))
    offset = where(absent, 0, value - block.name(rewritten(part.args[0])))
    offset = block.let("offset", (*own, axes_of_vector(whole.size or 1)[0]), offset)
    read, sds, weights = factor_tensors(whole, scope)
    found = sp.Add(*map(summed, _whitened(block, offset, (*read, *outer), sds, weights)))
    if is_complete:
        return found
    is_unsound = missing(sds[(*read, *outer, 0)])  # An export's `prepare` says so of a covariance.
    return where(is_unsound, sp.nan, _with_gaps(block, found, offset, part.args[1], value))


def mixed(block: Block, scope: Scope, weight: sp.Expr, log_densities: sp.Expr) -> sp.Expr:
    """A mixture's log-density, from those of its components along the last axis of `scope`."""
    logs, own = block.let("component", scope, rewritten(weight, stable_log) + log_densities), scope[:-1]
    top = block.let("top", own, logs, "max")
    top = block.let("top", own, where(less(sp.Abs(top, evaluate=False), sp.oo), top, 0))
    return top + sp.log(block.let("total", own, sp.exp(logs - top), "sum"))


def _log_density(block: Block, part: Distribution, value: sp.Expr, absent: sp.Basic = sp.false) -> sp.Expr:
    return DensityTerm("", value, (Case(part, ()),), None, absent).log_density(block.name, ranked=False)[0]


def _centred(sd: sp.Expr) -> Distribution:
    return FamilyMember("Normal", (sp.S.Zero, sd))


def _whitened(block: Block, offset: Entry, read: Scope, sds: Tensor, weights: Tensor) -> Iterator[sp.Expr]:
    """The log-densities of the independent elements, in bands of L^-1 that end at its diagonal."""
    *scope, every = offset.index
    step = _BAND * -(-every.size // (_BAND * _MOST_BANDS))
    for start in range(0, every.size, step):
        stop = min(start + step, every.size)
        row, column = Axis(f"`from {start}`", stop - start), Axis(f"`up to {stop}`", stop)
        product = weights[(*read, start + row, column)] * offset.xreplace({every: column})
        residual = block.let("residual", (*scope, row), product, "sum")
        yield _log_density(block, _centred(sds[(*read, start + row)]), residual)


def mirrored(covariance: sp.Expr, size: int) -> sp.Expr:
    """The symmetric matrix with this one's lower triangle."""
    row, column = axes_of_vector(size)
    return where(less(row, column), covariance.xreplace({row: column, column: row}), covariance)


def _with_gaps(block: Block, complete: sp.Expr, offset: Entry, covariance: sp.Expr, value: Entry) -> sp.Expr:
    """`complete`; but in a step that lacks some elements, the log-density of the others."""
    *scope, every = offset.index
    gaps = block.let("gaps", (), Missing(value), "sum")
    found = block.let("log_density", tuple(scope), 0)
    with block.when(less(0, gaps) & less(gaps, every.size)) as rarely:
        rest, covariance = rarely.let("innovations", offset.index, offset), mirrored(covariance, every.size)
        with elimination(rarely, covariance, every.size, ~missing(value)) as (each, at, pivot, weights):
            absent = missing(value.xreplace({every: at}))
            innovation = each.let("innovation", tuple(scope), where(absent, 0, rest.xreplace({every: at})))
            each.set(found, found + _log_density(each, _centred(sp.sqrt(pivot)), innovation, absent))
            each.set(rest, rest - weights * innovation)
    return where(equal(gaps, 0), complete, found)


def table_of(formulas: Any, scope: Scope, coefficients: Coefficients, exact: bool = False) -> np.ndarray:
    """The values of a formula, a vector or a matrix, whose own axes follow those of `scope`.

    A value is NaN unless it is a sum of coefficients that no data indexes.
    """
    shape, formulas = [axis.size for axis in scope], np.array(formulas, object)
    grids = dict(zip(scope, np.indices([*shape, 1], sparse=True), strict=False))
    total = np.zeros((*shape, formulas.size), object if exact else float)
    gathers: dict[tuple[Any, ...], list[list[int]]] = {}
    for at, formula in enumerate(formulas.flat):
        for part in sp.Add.make_args(formula):
            args = part.args if isinstance(part, Entry) else ()
            pattern = tuple([None if each.is_Integer else each for each in args])
            gathers.setdefault(pattern, []).append([at, *[each.p for each in args if each.is_Integer]])
    for pattern, members in gathers.items():
        places, *numbers = np.array(members).T
        if not (pattern and pattern[0].name in coefficients and {*pattern[1:]} <= {*scope, None}):
            total[..., places] = np.nan
            continue
        coefficient = coefficients[pattern[0].name]
        index = tuple(numbers.pop(0) if each is None else grids[each] for each in pattern[1:])
        last: Any = (..., places)
        np.add.at(total, last, (coefficient.exact if exact else coefficient.floats)[index])
    return total.reshape((*shape, *formulas.shape))
