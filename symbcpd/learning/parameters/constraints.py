"""The constraints on the scalars, read from the parameters' declarations and from how the CPDs use them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.core.parameter_map import ParameterMap, ParameterVector, placeholder
from symbcpd.learning.parameters.parameterise import LikelihoodTerm, ParameterisedNetwork, form_of
from symbcpd.network.distributions.base import Categorical, Density, Distribution
from symbcpd.network.distributions.mixtures import Mixture


class Constraints:
    """Which scalars are `free`, and the bounds, sums and positive definiteness that they must keep.

    A point holds the scalars, and then one more entry for the remainder of each row written as [p, q, 1 - p -
    q]. `given` is the point of the model's own values, with NaN where it has none.
    """

    def __init__(self, model: ParameterisedNetwork) -> None:
        self.model, self.vector = model, ParameterVector(model.network.parameters)
        self.map = ParameterMap(self.vector)
        self.given = self.vector.given()
        self.free = np.ones(self.vector.count, bool)
        self.lower, self.upper = np.full(self.vector.count, -np.inf), np.full(self.vector.count, np.inf)
        self.excludes_zero = np.zeros(self.vector.count, bool)
        """The scalars that are declared positive or negative."""
        self._checked: list[np.ndarray] = []
        """The positions of probabilities and spreads that only a check keeps from going negative."""
        for name, parameter in self.vector.parameters.items():
            places, facts = self.vector.places[name], set(parameter.facts)
            self.free[places] = not (parameter.fixed or "integer" in facts)
            self.lower[places] = 0 if facts & {"positive", "nonnegative"} else -np.inf
            self.upper[places] = 0 if facts & {"negative", "nonpositive"} else np.inf
            self.excludes_zero[places] = bool(facts & {"positive", "negative"})
        for name in model.tables:
            self.free[self.vector.places[name]] = self.given[self.vector.places[name]] != 0
        for term in model.terms:
            self._read_bounds(term)
        self._read_rows(model.terms)
        self._read_covariances(model.terms)
        self._read_spreads(model.terms)
        self.fitted_terms = {
            term: None if term.counter is None else self.vector.indices(term.counter, term.finite)
            for term in model.terms
            if self.has_free(term, *term.distribution.expressions())
        }
        """The terms that read a free scalar, with the indices of their counters."""

    def indices_in(self, term: LikelihoodTerm, *formulas: sp.Basic) -> np.ndarray:
        """The indices of all the scalars that these formulas of a term read, in any row of its CPD."""
        leaves = [leaf for formula in formulas for leaf in self.vector.leaves(formula)]
        return self.vector.indices_of(leaves, term.finite).ravel()

    def has_free(self, term: LikelihoodTerm, *formulas: sp.Basic) -> bool:
        """Whether these formulas of a term read a free scalar."""
        return bool(self.free[self.indices_in(term, *formulas)].any())

    def positions(self, term: LikelihoodTerm, formulas: Sequence[sp.Expr]) -> np.ndarray:
        """Where each formula stands in the parameter map, with shape (rows of the term's CPD, formulas)."""
        return self.map.add_all(formulas, term.finite).reshape(-1 if formulas else 0, len(formulas))

    def matrix_positions(self, term: LikelihoodTerm, matrix: Sequence[Sequence[sp.Expr]]) -> np.ndarray:
        """Like `positions`, with shape (rows of the term's CPD, *the matrix's shape)."""
        found = self.positions(term, [entry for line in matrix for entry in line])
        return found.reshape(len(found), len(matrix), -1)

    def are_covariances(self, matrices: np.ndarray) -> bool:
        """Whether each of these matrices of positions is one of `covariances`."""
        known = {each.tobytes() for group in self.covariances for each in group}
        return all(each.tobytes() in known for each in matrices)

    def _read_bounds(self, term: LikelihoodTerm) -> None:
        """Bound each scalar that alone, and linearly, sets something whose sign is restricted."""
        distribution = term.distribution
        if isinstance(distribution, Mixture):  # its components are terms of their own
            distribution = Categorical.of(distribution.weights)
        signs = []
        for relation, *_ in distribution.conditions:
            if relation.rel_op == "==":  # a whole number
                self.free[self.indices_in(term, relation)] = False
            else:
                signs.append(relation.gts - relation.lts if relation.lts != 0 else relation.gts)
        for formula in term.compounds:
            signs += [power.base for power in formula.atoms(sp.Pow) if not power.exp.is_integer]
            signs += [logarithm.args[0] for logarithm in formula.atoms(sp.log)]
        for sign in dict.fromkeys([*signs, *_poles(distribution)]):
            if (found := form_of(sign, self.vector)) and (line := _line(found[1])):
                (factor, edge), indices = line, self.indices_in(term, found[0])
                if sign not in signs:  # unless the model's own value lies past the pole
                    indices = indices[~(factor * (self.given[indices] - edge) <= 0)]
                bound, tighter = (self.lower, np.maximum) if factor > 0 else (self.upper, np.minimum)
                bound[indices] = tighter(bound[indices], edge)
        for leaf, _ in filter(None, (form_of(spread, self.vector) for spread in distribution.spreads)):
            indices = self.indices_in(term, leaf)  # a point mass stays one
            self.free[indices] &= (self.given[indices] != 0) | (self.lower[indices] != 0)

    def _read_rows(self, terms: Iterable[LikelihoodTerm]) -> None:
        """Find the rows of probabilities whose free entries must keep a fixed sum."""
        found: dict[frozenset[int], tuple[list[int], np.ndarray, int | None, LikelihoodTerm]] = {}
        rows = [(term, row) for term in terms for row in term.distribution.rows[:1]]
        rows = [(term, row) for term, row in rows if not term.reads_data(*row)]
        for term, row in rows:
            if all(self.vector.is_leaf(entry) or entry.is_number for entry in row):
                read = self.indices_in(term, *row)
                self.free[read] &= self.given[read] != 0  # a zero stays zero
        for term, row in rows:
            for indices, held, rest in self._groups(term, row):
                found.setdefault(frozenset(indices), (indices, held, rest, term))
        claims = np.bincount([index for key in found for index in key], minlength=self.vector.count)
        values = self.map.values(self.given)
        groups: list[tuple[list[int], list[int], float]] = []
        size = self.vector.count
        for indices, held, rest, term in found.values():
            if claims[indices].max() > 1 and rest is None:
                raise _unconstrainable_row(term)
            if claims[indices].max() == 1:
                extra = [] if rest is None else [rest]
                scalars = [*indices, *range(size, size + len(extra))]
                groups.append((scalars, indices + extra, 1 - values[held].sum()))
                size += len(extra)
        self.simplex = np.array([index for indices, _, _ in groups for index in indices], int)
        """The indices of those entries. `group` numbers the row of each, and `totals` has each row's sum."""
        self.entries = np.array([position for _, positions, _ in groups for position in positions], int)
        """The position of each of `simplex` in the parameter map."""
        self.group = np.repeat(np.arange(len(groups)), [len(indices) for indices, _, _ in groups]).astype(int)
        self.totals = np.array([total for _, _, total in groups])
        arrays = self.free, self.excludes_zero, self.given, self.lower, self.upper
        self.free, self.excludes_zero, self.given, self.lower, self.upper = (
            np.pad(array, (0, size - self.vector.count), constant_values=padding)
            for array, padding in zip(arrays, (True, False, np.nan, 0, 1), strict=True)
        )
        self.given[self.simplex] = values[self.entries]

    def _groups(
        self, term: LikelihoodTerm, row: tuple[sp.Expr, ...]
    ) -> Iterable[tuple[list[int], np.ndarray, int | None]]:
        """For each row of the CPD: its free scalars, its fixed entries' positions, and its remainder's."""
        positions, is_leaf = self.positions(term, row), self.vector.is_leaf
        formulas = [at for at, entry in enumerate(row) if not is_leaf(entry) and self.has_free(term, entry)]
        balanced = bool(formulas) and sp.expand(sp.Add(*row)) == 1
        if formulas:
            self._checked.append(positions[:, formulas].ravel())
            if not balanced and all(entry.is_polynomial() for entry in row):
                raise _unconstrainable_row(term)
        if len(formulas) > 1 or (formulas and not balanced):
            return
        others = np.delete(positions, formulas, axis=1)
        is_free = np.append(self.free, False)[np.minimum(others, self.vector.count)]
        for at, (line, chosen) in enumerate(zip(others, is_free, strict=True)):
            indices, rest = line[chosen].tolist(), int(positions[at, formulas[0]]) if formulas else None
            if len(set(indices)) < len(indices):
                if rest is None:
                    raise _unconstrainable_row(term)
            elif indices:
                yield indices, line[~chosen], rest

    def _read_covariances(self, terms: Iterable[LikelihoodTerm]) -> None:
        found: dict[bytes, np.ndarray] = {}
        for term in terms:
            for matrix in term.distribution.matrices if term.distribution.family != "Mixture" else ():
                if all(self.vector.is_leaf(entry) for line in matrix for entry in line):
                    matrices = filter(self._is_any_covariance, self.matrix_positions(term, matrix))
                    found |= {each.tobytes(): each for each in matrices}
        # A Cholesky factor would overwrite a scalar that its matrix shares with another.
        scalars = [np.zeros(0, int), *(np.flatnonzero(np.bincount(each.ravel())) for each in found.values())]
        claims = np.bincount(np.concatenate(scalars))
        alone = [each for each in found.values() if (claims[each] == 1).all()]
        sizes = dict.fromkeys(map(len, alone))
        self.covariances = [np.array([each for each in alone if len(each) == size]) for size in sizes]
        """The covariance matrices whose entries are all free scalars: an array of indices for each size."""

    def _is_any_covariance(self, indices: np.ndarray) -> bool:
        """Whether this matrix of scalars may take any positive definite value."""
        half = indices[np.tril_indices(len(indices))]
        least = np.where(np.eye(len(indices), dtype=bool), 0, -np.inf)
        is_open = self.free[indices] & (self.lower[indices] <= least) & (self.upper[indices] == np.inf)
        return bool(is_open.all()) and len(set(half.tolist())) == len(half)

    def _read_spreads(self, terms: Iterable[LikelihoodTerm]) -> None:
        """Record the sds and covariances to check at each point, which the Kalman kernels do not check."""
        self._formulas: list[np.ndarray] = []
        """The positions of covariance matrices, which must stay positive semidefinite."""
        for term in terms:
            if term.counter is not None or term.distribution.family == "Mixture":
                continue
            for spread in dict.fromkeys(term.distribution.spreads):
                if self.has_free(term, spread) and not term.reads_data(spread):
                    self._checked.append(self.map.add(spread, term.finite))
            for matrix in term.distribution.matrices:
                entries = [entry for line in matrix for entry in line]
                if self.has_free(term, *entries) and not term.reads_data(*entries):
                    self._formulas.append(self.matrix_positions(term, matrix))


def _poles(distribution: Distribution) -> Iterator[sp.Expr]:
    """What is positive up to the first pole of each gamma or zeta function in a user's own density.

    Past a pole the formula can be positive again, and as large as one likes, without having mass 1.
    """
    formula = distribution.args[0] if isinstance(distribution, Density) else sp.S.One
    for call in sp.ordered(formula.atoms(sp.gamma, sp.beta, sp.zeta)):
        yield from (call.args[0] - 1, *call.args[1:]) if isinstance(call, sp.zeta) else call.args


@lru_cache(maxsize=256)
def _line(form: sp.Expr) -> tuple[float, float] | None:
    """The slope and the root of a formula, if it is linear."""
    slope = form.diff(placeholder(0))
    return (
        (float(slope), float(-form.subs(placeholder(0), 0) / slope)) if slope.is_Rational and slope else None
    )


def _unconstrainable_row(term: LikelihoodTerm) -> ModelError:
    return ModelError(
        f"node {term.node.name!r}: a row sums to 1 only at some values of its parameters, which fitting "
        "cannot keep to. Write one entry as 1 minus the others, or list the parameters in `fixed`."
    )
