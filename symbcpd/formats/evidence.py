"""A question's evidence, as users give it: one case or many, hard or soft."""

from collections.abc import Hashable, Mapping
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from symbcpd.errors import DataError, FormulaError, located
from symbcpd.formats.cells import Numerals, listing, show
from symbcpd.formats.data import DataReader, encoder_of
from symbcpd.formats.tables import as_array
from symbcpd.inference.core.engine import Evidence
from symbcpd.inference.core.missing import is_missing
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations
from symbcpd.symbolic.numbers import exact as exact_number

_SCALARS = frozenset({str, bool, int, float, type(None), np.str_})
_ONE_CASE = np.ones(1, np.int64)
_FINDINGS_KEPT = 2**14


class EvidenceReader:
    """Reads evidence for one network. Caching each finding makes a small query 13 µs, for 31."""

    def __init__(self, network: Network, reader: DataReader, observed: tuple[str, ...] | None) -> None:
        self._network, self._reader, self._observed = network, reader, observed
        self._findings: dict[tuple[str, type, Hashable], np.ndarray] = {}

    def read(self, evidence: Any, soft: Any, exact: bool) -> Evidence:
        """`evidence` is a mapping from node to value, or data in any form with one case in each row."""
        if evidence is None or (isinstance(evidence, (dict, Mapping)) and self._is_one_case(evidence)):
            cases, single = self._one_case(evidence or {}), True
        elif _is_series(evidence):
            return self.read(dict(evidence.items()), soft, exact)
        else:
            if isinstance(evidence, Mapping):  # A single value holds for all cases.
                fixed = [name for name, value in evidence.items() if self._is_one(name, value)]
                rows = len(next(value for name, value in evidence.items() if name not in fixed))
                evidence = {**evidence, **{name: [evidence[name]] * rows for name in fixed}}
            cases, single = self._reader.read(evidence), False
        if soft is None or (isinstance(soft, Mapping) and not soft):
            return Evidence(cases, {}, single)
        return self._with_soft(cases, soft, single, exact)

    def _is_one(self, name: Any, value: Any) -> bool:
        """Whether `value` is one value of the node, and not a column of them."""
        if isinstance(value, Mapping):
            raise DataError(
                f"the evidence on {show(name)} is a mapping. Give one value, or pass likelihoods as soft=."
            )
        if isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
            return True
        size = getattr(self._network.nodes.get(name), "size", None)
        return size == len(value) and all(self._is_one(None, each) for each in value)

    def _is_one_case(self, evidence: Mapping[Any, Any]) -> bool:
        values = evidence.values()
        return _SCALARS.issuperset(map(type, values)) or all(map(self._is_one, evidence, values))

    def _one_case(self, evidence: Mapping[Any, Any]) -> Observations:
        columns, incomplete = {}, []
        for name, value in evidence.items():
            column = self._findings.get((name, str, value)) if type(value) is str else None
            if column is None:
                column = self._finding(name, value)
                if column.dtype.kind == "f" or column[0] < 0:
                    if (lacking := is_missing(column)).all():
                        continue
                    incomplete += [name] * bool(lacking.any())
            columns[name] = column
        return Observations(columns, _ONE_CASE, frozenset(incomplete))

    def _finding(self, name: str, value: Any) -> np.ndarray:
        """One node's observed value, encoded as a column of one row."""
        key, is_scalar = (name, type(value), value), type(value) in _SCALARS
        if is_scalar and key in self._findings:
            return self._findings[key]
        with located("evidence"):
            node = self._network.node(name)
            if self._observed is not None and name not in self._observed and not node.input:
                raise DataError(
                    f"{name!r} is not among the observed nodes ({listing(self._observed)}). "
                    "Add it to them, or leave it out."
                )
            column, has_missing = encoder_of(node).encode(as_array([value]), Numerals())
        if is_scalar and node.states and not has_missing and len(self._findings) < _FINDINGS_KEPT:
            self._findings[key] = column
        return column

    def _with_soft(self, cases: Observations, soft: Any, single: bool, exact: bool) -> Evidence:
        if not isinstance(soft, Mapping):
            raise DataError(
                f"soft is {show(soft)}. Give a mapping from node to the likelihood of each state."
            )
        weights = {}
        for name, given in soft.items():
            with located(f"soft evidence on {show(name)}"):
                weights[name] = _likelihoods(self._network.node(name), given, exact)
        counts = {len(each) for each in weights.values() if each.ndim == 2}
        if len(counts | (set() if single else {cases.rows})) > 1:
            raise DataError("the evidence and soft evidence have unequal numbers of cases. Make them equal.")
        if single and counts:
            columns = {name: column.repeat(min(counts), axis=0) for name, column in cases.columns.items()}
            cases, single = cases._replace(columns=columns, lengths=np.array([*counts])), False
        order = slice(None) if cases.order is None else cases.order
        spread = {name: np.broadcast_to(each, (cases.rows, each.shape[-1])) for name, each in weights.items()}
        return Evidence(cases, {name: each[order] for name, each in spread.items()}, single)


def _is_series(value: Any) -> bool:
    """Whether this is one row of a pandas frame."""
    return getattr(value, "ndim", None) == 1 and hasattr(value, "items")


def _likelihoods(node: Node, given: Any, exact: bool) -> np.ndarray:
    """Soft evidence as an array of shape (states,) or (cases, states)."""
    if not node.states:
        raise DataError("the node is not finite. Give it a child for the sensor, and observe that.")
    if isinstance(given, Mapping) or _is_series(given):
        by_position = {node.index(state): weight for state, weight in given.items()}
        given = [by_position[at] for at in sorted(by_position)]
    try:
        weights = np.asarray(given)
        if exact or weights.dtype.kind not in "biuf":
            weights = np.asarray(np.frompyfunc(_fraction, 1, 1)(np.array(given, dtype=object)))
        floats = weights.astype(float)
    except (TypeError, ValueError, ArithmeticError, FormulaError):
        floats = np.empty(0)
    if floats.ndim not in (1, 2) or floats.shape[-1] != len(node.states) or not floats.size:
        raise DataError(
            f"it is {show(given)}. Give a finite number for each of the {len(node.states)} states "
            f"({listing(node.shown_states)}), or a row of such numbers for each case."
        )
    if not (np.isfinite(floats) & (floats >= 0)).all():
        raise DataError("a likelihood is negative or not finite. Where nothing is known, give equal numbers.")
    return weights if exact else floats


def _fraction(weight: Any) -> Fraction:
    if isinstance(weight, Rational) or (isinstance(weight, str) and "/" in weight):
        return Fraction(weight)
    return exact_number(float(weight))
