"""Faster log-densities for two kinds of Gaussian whose arguments depend on the parameters alone.

Factorial: the mean is a sum over many chains. Cut them into two groups, so that it is a[A] + b[B], where b
averages 0 and a averages c. The log-density l is quadratic in the mean, so l(a + b) = l(a) + l(c + b) - l(c)
+ h[A, B], for a table h that the data does not enter. A step then takes an exp for each A and each B, not for
each pair, which makes the log-likelihood of 8 binary chains 1.4x faster.

Whitening: a long vector is taken in loops, as a formula per element would compile slowly. With a covariance
L diag(s^2) L' for a unit lower triangle L, the elements of L^-1 (y - mean) are independent normals of sd s.
NumPy factors the covariances, so this serves one set of values and gives no gradient. A nearly singular
covariance of any size comes here too, and is factored in high precision.
"""

from collections.abc import Mapping, Sequence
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
from symbcpd.inference.core.factors import Densities, DensityTerm, Factor
from symbcpd.inference.discrete.plan.elimination_order import entries
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, t
from symbcpd.kernels.ir.tensors import Scope, axes_of
from symbcpd.network.distributions.base import Distribution, FamilyMember, inline
from symbcpd.network.rounding import UNRELIABLE_PIVOT

Coefficients = Mapping[str, Coefficient]

_FEWEST_STATES = 64
_MOST_ELEMENTS = 8  # each is written out seven times, which for more takes seconds to compile
_LARGEST_CROSS_TERM = 50
"""The bound on h. The factor's largest entry may be exp(-2 h), which brings underflow that much nearer."""
_WIDEST, _FARTHEST = 2**5, 2**10
"""In sds, how far a mean may lie from their average (parts cancel by its square), and from 0 (rounding)."""
_ROUNDING = 2.0**-50
_NARROWEST = {"Normal": 64, "MultivariateNormal": 12}
"""The fewest elements for which loops are used."""
_MOST_ENTRIES = 2**24
_NEARLY_SINGULAR = 2**12
"""If an entry of the correlations' inverse root passes this, an sd in floats may be off by 1e-8."""
_BITS = 1024
_BAND, _MOST_BANDS = 6, 4


def is_separable(factor: Factor, coefficients: Coefficients) -> bool:
    """Whether the identity holds at these coefficients' values, and is safe in floats."""
    if not isinstance(factor, Densities) or len(factor.scope) < 2 or entries(factor.scope) < _FEWEST_STATES:
        return False
    distribution = plain_distribution(factor.terms[0])
    if len(factor.terms) > 1 or distribution is None or distribution.family != "Normal":
        return False
    if len(factor.terms[0].elements) > _MOST_ELEMENTS:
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


def _tensor(term: DensityTerm, name: str, shape: tuple[int, ...]) -> Tensor:
    return Tensor(f"{name} of `{term.node}`", shape)


def _own(term: DensityTerm, scope: Scope) -> Scope:
    """The axes that the term reads. The first steps may gather it with other terms, in another scope."""
    return tuple(axis for axis in scope if axis in term.symbols)


def whitening(term: DensityTerm, scope: Scope, coefficients: Coefficients) -> dict[str, np.ndarray]:
    """The arrays that `whitened` reads; empty unless the term is such a Gaussian, fixed by parameters."""
    distribution, size = plain_distribution(term), len(term.elements)
    if distribution is None or distribution.family not in _NARROWEST or size < 2:
        return {}
    is_wide = size >= _NARROWEST[distribution.family]
    scope, is_diagonal = _own(term, scope), distribution.family == "Normal"
    if entries(scope) * (size if is_diagonal else size**2) > _MOST_ENTRIES:
        return {}

    stacked = partial(table_of, scope=scope, coefficients=coefficients)
    exactly = partial(stacked, exact=True)
    if is_diagonal:
        found = {"spreads": stacked(distribution.args[1])} if is_wide else {}
    else:
        factors = regular_factors(stacked(matrix := distribution.variance))
        factors = (factors if is_wide else None) if factors else _factored_precisely(exactly(matrix))
        found = dict(zip(("spreads", "weights"), factors or (), strict=False))
    if not found:
        return {}
    found["means"] = stacked(distribution.args[0])
    if not all(np.isfinite(each).all() for each in found.values()) or not (found["spreads"] > 0).all():
        return {}
    return {_tensor(term, name, each.shape).name: each for name, each in found.items()}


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


def whitened(block: Block, term: DensityTerm, scope: Scope) -> sp.Expr:
    """The term's log-density, over the axes of `scope` that it reads."""
    scope, size, name = _own(term, scope), len(term.elements), f"element of `{term.node}`"
    sizes = tuple(axis.size for axis in scope)

    def given(what: str, *index: sp.Expr) -> Entry:
        return _tensor(term, what, (*sizes, *[size] * len(index)))[(*scope, *index)]

    def summed(residual: Entry, element: sp.Expr) -> Entry:
        normal = Case(FamilyMember("Normal", (sp.S.Zero, given("spreads", element))), ())
        log_density, _ = replace(term, value=residual, cases=(normal,)).log_density(inline, ranked=False)
        return block.let("log_density", scope, log_density, "sum")

    every = Axis(name, size)
    offset = block.let("offset", (*scope, every), term.elements[0].tensor[t, every] - given("means", every))
    if term.cases[0].distribution.family == "Normal":
        return summed(offset, every)
    logs, step = [], _BAND * -(-size // (_BAND * _MOST_BANDS))
    for start in range(0, size, step):
        # A band of the triangle's rows needs only the columns up to its end.
        stop = min(start + step, size)
        row, column = Axis(f"{name} from {start}", stop - start), Axis(f"{name} up to {stop}", stop)
        product = given("weights", start + row, column) * offset.xreplace({every: column})
        logs.append(summed(block.let("residual", (*scope, row), product, "sum"), start + row))
    return sp.Add(*logs)


def plain_distribution(term: DensityTerm) -> Distribution | None:
    """The term's one distribution; None if it has several, missing values, or constraints on the data."""
    case, *others = term.cases
    return None if others or case.conditions or term.absent is not sp.false else case.distribution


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
