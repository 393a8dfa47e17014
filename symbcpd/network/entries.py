"""Reading what stands under `cpd`, `initial` or `prior` into a CPD."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, ModelError, located
from symbcpd.network.cpds import Cpd, Formulas, Positions, TableCpd
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.language import DistributionReader, density_of
from symbcpd.network.rows import Rescaling, RowRule, needs_rescaling, total_of
from symbcpd.network.variables import Exact, Parameter, Variable, lowered, shown
from symbcpd.symbolic.numbers import exact, substitute, symbolic
from symbcpd.symbolic.values import NamedArray, object_array, quantity, scalar, spell


class _NodeReader(DistributionReader):
    """A reader that knows the other nodes, so that it can say why a formula may not use a name."""

    nodes: Mapping[str, Variable]

    def unknown(self, name: str) -> FormulaError:
        if name.partition("[t-")[0] in self.nodes:
            return FormulaError(
                f"{name!r} is not among the parents that this formula can use. "
                "Add it to `parents`; `initial` can use only those that are not lagged, and `prior` none."
            )
        return FormulaError(
            f"{str(super().unknown(name)).removesuffix(' before using it.')} under [parameters]."
        )


class EntryReader:
    """Reads one CPD. `rescaled` then lists the rows of numbers that were rescaled."""

    def __init__(
        self,
        variable: Variable,
        parents: tuple[Variable, ...],
        parameters: Mapping[str, Parameter],
        nodes: Mapping[str, Variable],
        rule: RowRule,
    ) -> None:
        self.rule = rule
        self.frame = Cpd(variable, parents)
        self.variable, self.width = variable, len(variable.states or ())
        names: dict[str, Any] = {}
        for parameter in parameters.values():
            names |= parameter.in_formulas()
        for parent in parents:
            names |= parent.in_formulas()
        self.reader = _NodeReader(names, closed=True)
        self.reader.nodes, self.reader.size = nodes, variable.size
        self.rescaled: list[Rescaling] = []
        self.formulas: dict[str, Any] = {}
        self.listed: list[Any] = []

    def read(self, written: Any) -> Cpd:
        if isinstance(written, str) and self.width:
            written = self.unpacked(written)
        if not self.is_entry(written):
            self.listed = self.keyed(written) if isinstance(written, dict) else self.flattened(written)
            return self.per_row()
        entry = self.entry(written, None)
        if isinstance(entry, list) and (not self.frame.finite or all(isinstance(p, Fraction) for p in entry)):
            self.frame.check_size()
            return self.table(np.broadcast_to(object_array(entry), (*self.frame.shape, self.width)))
        return Formulas(self.variable, self.frame.parents, (_as_distribution(entry),))

    def per_row(self) -> Cpd:
        """The CPD from `listed`, which has one entry for each row."""
        entries: list[Any] = []
        for positions, written in zip(self.frame.positions(), self.listed, strict=True):
            with located(lambda positions=positions: self.frame.place(positions)):
                entries.append(self.entry(written, positions))
        if all(isinstance(entry, list) for entry in entries):
            flat = object_array([probability for entry in entries for probability in entry])
            return self.table(flat.reshape(*self.frame.shape, self.width))
        return Formulas(self.variable, self.frame.parents, tuple(map(_as_distribution, entries)))

    def table(self, entries: np.ndarray) -> TableCpd:
        entries.flags.writeable = False
        return TableCpd(self.variable, self.frame.parents, entries)

    def value(self, text: str) -> Any:
        """What a formula means. Each distinct text is parsed once."""
        if text not in self.formulas:
            self.formulas[text] = self.reader.read(text)
        return self.formulas[text]

    def unpacked(self, text: str) -> Any:
        """A formula whose value is an array, such as a matrix parameter, as lists; other text as it is."""
        found = self.value(text)
        if (
            isinstance(found, NamedArray)
            and found.shape == (*self.frame.shape, self.width)
            and self.frame.finite
        ):
            indices = (*found.chosen, *(parent.position for parent in self.frame.finite))
            return [found.base[(*indices, state)] for state in range(self.width)]
        return quantity(found).tolist() if isinstance(found, NamedArray | np.ndarray) else text

    def is_entry(self, written: Any) -> bool:
        """Whether this is one row or distribution, and not a collection of them."""
        if isinstance(written, dict):
            return not self.frame.finite
        if not isinstance(written, list):
            return True
        if not written or not self.width:
            return not written
        first = self.value(written[0]) if isinstance(written[0], str) else written[0]
        return not isinstance(first, list | dict | Distribution | NamedArray | np.ndarray)

    def flattened(self, written: list[Any]) -> list[Any]:
        """The rows of a CPD that is written as a list, in order."""
        self.frame.check_size()
        rows, sizes = written, list(self.frame.shape)
        # A list may also be nested, one level for each parent.
        while len(sizes) > 1 and len(rows) == sizes[0] and not any(map(self.is_entry, rows)):
            if not all(isinstance(part, list) and len(part) == sizes[1] for part in rows):
                break
            rows, sizes = [item for part in rows for item in part], [sizes[0] * sizes[1], *sizes[2:]]
        wanted = math.prod(self.frame.shape)
        if len(rows) != wanted:
            parents = " × ".join(f"{p.label} ({len(p.coordinates)})" for p in self.frame.finite)
            transposed = len(rows) == self.width and all(
                isinstance(r, list) and len(r) == wanted for r in rows
            )
            raise ModelError(
                f"it has {len(rows)} rows, but needs {wanted}: "
                + (
                    f"one for each combination of {parents}. "
                    if parents
                    else "it has no finite parent here. "
                )
                + ("The table looks transposed: " if transposed else "")
                + "Give one row for each combination, with the last parent changing fastest."
            )
        return rows

    def keyed(self, written: dict[str, Any]) -> list[Any]:
        """The rows of a CPD that is written as a table keyed by the parents' states, in order."""
        self.frame.check_size()
        found: dict[Positions, Any] = {}
        for positions, entry in self.keyed_rows(written, ()):
            if positions in found:
                raise ModelError(f"{self.frame.place(positions)} is given twice. Keep one.")
            found[positions] = entry
        for positions in self.frame.positions():
            if positions not in found:
                key = ", ".join(
                    spell((p.states or ())[at]) for p, at in zip(self.frame.finite, positions, strict=True)
                )
                raise ModelError(f'{self.frame.place(positions)} is missing. Add it under the key "{key}".')
        return [found[positions] for positions in self.frame.positions()]

    def keyed_rows(self, written: dict[str, Any], above: Positions) -> Iterator[tuple[Positions, Any]]:
        for key, entry in written.items():
            with located(f"key {key!r:.80}"):
                positions = self.key_positions(key, above)
                if len(positions) < len(self.frame.finite) and not isinstance(entry, dict):
                    labels = ", ".join(parent.label for parent in self.frame.finite)
                    raise ModelError(f'it names too few states. Give one for each parent: "{labels}".')
            if len(positions) < len(self.frame.finite):
                yield from self.keyed_rows(entry, positions)
            else:
                yield positions, entry

    def key_positions(self, key: str, above: Positions) -> Positions:
        """`above`, extended by the positions of the states that a key such as "yes, low" names."""
        pieces, positions = key.split(","), list(above)
        for parent in self.frame.finite[len(above) :]:
            # A label may itself hold commas: take the longest run of pieces that is a state.
            runs = (",".join(pieces[:count]) for count in range(len(pieces), 0, -1))
            run = next(
                (r for r in runs if parent.find(r) is not None or parent.find(r.strip()) is not None),
                pieces[0],
            )
            positions.append(parent.index(run if parent.find(run) is not None else run.strip()))
            pieces = pieces[run.count(",") + 1 :]
            if not pieces:
                return tuple(positions)
        raise ModelError(
            f"it names too many states. Give {len(self.frame.finite)}, one for each finite parent."
        )

    def entry(self, written: Any, positions: Positions | None) -> list[Exact] | Distribution:
        """A row or a distribution; with `positions`, the finite parents are put in."""
        if isinstance(written, dict) and self.width:
            by_state = {self.variable.index(state): probability for state, probability in written.items()}
            written = [by_state[at] for at in sorted(by_state)]
        elif isinstance(written, str):
            written = self.formula(written)
        if isinstance(written, Distribution):
            written = self.fitted(
                written if positions is None else written.substitute(self.frame.at(positions))
            )
            if written.family != "Categorical":
                return written
            written = list(written.args[0])
        if not self.width or not isinstance(written, list):
            fix = (
                f"a row of {self.width} probabilities"
                if self.width
                else '`states`, or a distribution such as "Normal(0, 1)"'
            )
            raise ModelError(f"{written!s:.80} is not a distribution of this node. Give it {fix}.")
        return self.row(written, positions)

    def formula(self, text: str) -> Any:
        """What one entry's text means: a distribution, a row, or a bare density in the node's name."""
        own = self.variable.symbol
        if (
            not self.width
            and self.variable.size is None
            and "(" in text
            and own.name not in self.reader.names
        ):
            # A bare density is written in the node's own name.
            try:
                return self.value(text)
            except FormulaError as error:
                self.reader.names[own.name] = own
                try:
                    found = self.reader.read(text)
                finally:
                    del self.reader.names[own.name]
                if not isinstance(found, sp.Expr):
                    raise error from None
                return density_of(found, own)
        found = self.value(text)
        return list(quantity(found)) if isinstance(found, NamedArray | np.ndarray) else found

    def fitted(self, distribution: Distribution) -> Distribution:
        """`distribution`, if its values are the node's. A count over 0, …, n may serve a finite node."""
        variable = self.variable
        is_count = distribution.entry is not None and distribution.kind == "count"
        if self.width and is_count and distribution.support[:2] == (0, self.width - 1):
            counts = variable.coordinates
            if set(counts) == set(range(self.width)):
                return Categorical("Categorical", (tuple(map(distribution.density, counts)),))
        if distribution.kind != variable.kind:
            fix = (
                "Remove `states`, or give a row of probabilities"
                if self.width
                else "Give every row a distribution of one kind"
            )
            raise ModelError(
                f"the node is {variable.kind}, but {distribution.family} is {distribution.kind}. {fix}."
            )
        if distribution.size != variable.size:
            fix = f"Set size = {distribution.size}" if distribution.size else "Remove `size`, or use Normal"
            given = f"vectors of {distribution.size}" if distribution.size else "single numbers"
            raise ModelError(f"{distribution.family} gives {given}, which is not the node's size. {fix}.")
        if self.width and len(distribution.args[0]) != self.width:
            raise self.wrong_width(len(distribution.args[0]))
        return distribution

    def wrong_width(self, found: int) -> ModelError:
        return ModelError(
            f"it has {found} entries, but the node has {self.width} states. Give one for each state."
        )

    def row(self, written: list[Any], positions: Positions | None) -> list[Exact]:
        """A row of probabilities. One of plain numbers that nearly sums to 1 is rescaled."""
        if len(written) != self.width:
            raise self.wrong_width(len(written))
        row = [self.probability(item, positions) for item in written]
        if not all(type(probability) is Fraction for probability in row) or (total := total_of(row)) == 1:
            return row
        try:
            needs_rescaling(row, total, self.rule)
        except ModelError as error:
            raise ModelError(f"{error}{self.transposed_hint()}") from None
        self.rescaled.append(Rescaling("" if positions is None else self.frame.place(positions), total))
        return [probability / total for probability in row]

    def probability(self, written: Any, positions: Positions | None) -> Exact:
        if type(written) in (Decimal, int):
            probability = exact(written)
        elif isinstance(written, str | sp.Basic):
            formula = scalar(self.value(written) if isinstance(written, str) else written)
            probability = lowered(
                formula if positions is None else substitute(formula, self.frame.at(positions))
            )
        else:
            found = "a list" if isinstance(written, list | np.ndarray) else repr(written)
            raise ModelError(f"{found:.80} stands where a probability belongs. Give a number or a formula.")
        if type(probability) is Fraction and probability.numerator < 0:
            raise ModelError(f"a probability is {shown(probability)}. Make it 0 or more.")
        return probability

    def transposed_hint(self) -> str:
        try:
            columns = np.array(self.listed, dtype=float).sum(axis=0)
        except (TypeError, ValueError):
            return ""
        if len(self.listed) > 1 and np.allclose(columns, 1, atol=0.011):
            return " The table looks transposed: give one row for each state of the parents."
        return ""


def _as_distribution(entry: list[Exact] | Distribution) -> Distribution:
    return Categorical("Categorical", (tuple(map(symbolic, entry)),)) if isinstance(entry, list) else entry
