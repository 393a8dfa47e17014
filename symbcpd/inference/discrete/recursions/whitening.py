"""The density of a long Gaussian vector by whitening, in loops: a formula per element would compile slowly.

With a covariance L diag(s^2) L' for a unit lower triangle L, the elements of L^-1 (y - mean) are independent
normals of sd s. NumPy factors the covariances, so this serves one set of values and gives no gradient. A
nearly singular covariance of any size comes here too, and is factored in high precision.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import gmpy2
import numpy as np
import sympy as sp

from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.inference.discrete.plan.elimination_order import entries
from symbcpd.inference.discrete.recursions.constant_terms import plain_distribution, table_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, t
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.distributions.base import FamilyMember, inline

_NARROWEST = {"Normal": 64, "MultivariateNormal": 12}
"""The fewest elements for which loops are used."""
_MOST_ENTRIES = 2**24
_NEARLY_SINGULAR = 2**12
"""If an entry of the correlations' inverse root passes this, an sd in floats may be off by 1e-8."""
_BITS = 1024
_BAND, _MOST_BANDS = 6, 4


def _tensor(term: DensityTerm, name: str, shape: tuple[int, ...]) -> Tensor:
    return Tensor(f"{name} of `{term.node}`", shape)


def _own(term: DensityTerm, scope: Scope) -> Scope:
    """The axes that the term reads. The first steps may gather it with other terms, in another scope."""
    return tuple(axis for axis in scope if axis in term.symbols)


def whitening(
    term: DensityTerm, scope: Scope, coefficients: Mapping[str, Coefficient]
) -> dict[str, np.ndarray]:
    """The arrays that `whitened` reads; empty unless the term is such a Gaussian, fixed by parameters."""
    distribution, size = plain_distribution(term), len(term.elements)
    if distribution is None or distribution.family not in _NARROWEST or size < 2:
        return {}
    is_wide = size >= _NARROWEST[distribution.family]
    scope, is_diagonal = _own(term, scope), distribution.family == "Normal"
    if entries(scope) * (size if is_diagonal else size**2) > _MOST_ENTRIES:
        return {}

    def stacked(vector: tuple[sp.Expr, ...], exact: bool = False) -> np.ndarray:
        return np.stack([table_of(each, scope, coefficients, exact) for each in vector], axis=-1)

    def covariances(exact: bool) -> np.ndarray:
        return np.stack([stacked(line, exact) for line in distribution.variance], axis=-2)

    if is_diagonal:
        found = {"spreads": stacked(distribution.args[1])} if is_wide else {}
    else:
        factors = regular_factors(covariances(False))
        factors = (factors if is_wide else None) if factors else _factored_precisely(covariances(True))
        found = dict(zip(("spreads", "weights"), factors or (), strict=False))
    if not found:
        return {}
    found["means"] = stacked(distribution.args[0])
    if not all(np.isfinite(each).all() for each in found.values()) or not (found["spreads"] > 0).all():
        return {}
    return {_tensor(term, name, each.shape).name: each for name, each in found.items()}


def regular_factors(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """(s, L^-1) for each covariance, by Cholesky factorisation; None if one may be singular."""
    try:
        root = np.linalg.cholesky(covariances)
        spreads = np.diagonal(root, axis1=-2, axis2=-1)
        # LAPACK inverts an upper triangle without pivoting, which elements in different units would mislead.
        weights = np.linalg.inv((root / spreads[..., None, :]).swapaxes(-1, -2)).swapaxes(-1, -2)
    except np.linalg.LinAlgError:
        return None
    sds = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    is_regular = (np.abs(weights) * sds[..., None, :] <= _NEARLY_SINGULAR * spreads[..., None]).all()
    return (spreads, weights) if is_regular else None


def _factored_precisely(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """As `regular_factors`, rounded only at the end; None, unless all are rational and regular."""
    if not all(isinstance(entry, Fraction | int) for entry in covariances.flat):
        return None
    size = covariances.shape[-1]
    identity = np.broadcast_to(np.eye(size, dtype=int), covariances.shape)
    with gmpy2.context(precision=_BITS):
        rows = np.frompyfunc(gmpy2.mpq, 1, 1)(np.concatenate([covariances, identity], axis=-1)) * gmpy2.mpfr(
            1
        )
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
