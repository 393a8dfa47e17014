"""Reading what stands under `cpd`, `initial` or `prior` into a CPD."""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, ModelError, located
from symbcpd.network.cpds import Cpd, Formulas, Positions, TableCpd
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.graph import STEP, Network
from symbcpd.network.language import DistributionReader, density_of
from symbcpd.network.rows import Rescaling, RowRule, needs_rescaling, total_of
from symbcpd.network.variables import Exact, Parameter, Variable, lowered, shown
from symbcpd.symbolic.numbers import exact, substitute
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.values import NamedArray, object_array, quantity, scalar, spell


class _NodeReader(DistributionReader):
    """A reader that knows the other nodes, so that it can say why a formula may not use a name."""

    nodes: Mapping[str, Variable]

    def _quoted(self, tree: SyntaxTree) -> Any:
        is_step = tree.text == STEP and STEP not in self.names and STEP not in self.nodes
        return sp.Symbol(STEP) if is_step else super()._quoted(tree)

    def unknown(self, name: str) -> FormulaError:
        if name.partition("[t-")[0] in self.nodes:
            return FormulaError(
                f"{name!r} is not among the parents that this formula can use. "
                "Add it to `parents`; `initial` can use only those that are not lagged, and `prior` none."
            )
        message = str(super().unknown(name)).removesuffix(" before using it.")
        return FormulaError(f"{message} under [parameters].")


class EntryReader:
    """Reads one CPD, of the variable and parents in `frame`. `rescaled` then lists its rescaled rows."""

    def __init__(self, frame: Cpd, network: Network, rule: RowRule) -> None:
        self.frame, self.rule = frame, rule
        self.variable, self.width = frame.variable, len(frame.variable.states or ())
        names: dict[str, Any] = {}
        for each in chain[Parameter | Variable](network.parameters.values(), frame.parents):
            names |= each.in_formulas()
        self.reader = _NodeReader(names, closed=True)
        self.reader.nodes, self.reader.size = network.nodes, self.variable.size
        self.rescaled: list[Rescaling] = []
        self.formulas: dict[str, Any] = {}
        self.listed: list[Any] = []

    def read(self, written: Any) -> Cpd:
        if isinstance(written, str) and self.width:
            written = self.unpacked(written)
        if not self.is_entry(written):
            self.frame.check_size()
            self.listed = self.keyed(written) if isinstance(written, dict) else self.flattened(written)
            return self.per_row()
        entry = self.entry(written, None)
        if isinstance(entry, list) and (not self.frame.finite or all(isinstance(p, Fraction) for p in entry)):
            self.frame.check_size()
            return self.table(np.broadcast_to(object_array(entry), (*self.frame.shape, self.width)))
        return self.of_formulas([entry])

    def per_row(self) -> Cpd:
        entries: list[Any] = []
        for positions, written in zip(self.frame.positions(), self.listed, strict=True):
            with located(lambda positions=positions: self.frame.place(positions)):
                entries.append(self.entry(written, positions))
        if all(isinstance(entry, list) for entry in entries):
            return self.table(object_array(list(chain(*entries))).reshape(*self.frame.shape, self.width))
        return self.of_formulas(entries)

    def of_formulas(self, entries: list[list[Exact] | Distribution]) -> Formulas:
        distributions = (Categorical.of(entry) if isinstance(entry, list) else entry for entry in entries)
        return Formulas(self.variable, self.frame.parents, tuple(distributions))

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
        found, shape = self.value(text), (*self.frame.shape, self.width)
        if isinstance(found, NamedArray) and found.shape == shape and self.frame.finite:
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
        rows, sizes = written, list(self.frame.shape)
        # A list may also be nested, one level for each parent.
        while len(sizes) > 1 and len(rows) == sizes[0] and not any(map(self.is_entry, rows)):
            if not all(isinstance(part, list) and len(part) == sizes[1] for part in rows):
                break
            rows, sizes = [item for part in rows for item in part], [sizes[0] * sizes[1], *sizes[2:]]
        wanted = math.prod(self.frame.shape)
        if len(rows) != wanted:
            parents = " × ".join(f"{p.label} ({len(p.coordinates)})" for p in self.frame.finite)
            needs = f"one for each combination of {parents}" if parents else "it has no finite parent here"
            are_columns = all(isinstance(row, list) and len(row) == wanted for row in rows)
            hint = "The table looks transposed: " if len(rows) == self.width and are_columns else ""
            raise ModelError(
                f"it has {len(rows)} rows, but needs {wanted}: {needs}. "
                f"{hint}Give one row for each combination, with the last parent changing fastest."
            )
        return rows

    def keyed(self, written: dict[str, Any]) -> list[Any]:
        """The rows of a CPD that is written as a table keyed by the parents' states, in order."""
        found: dict[Positions, Any] = {}
        for positions, entry in self.keyed_rows(written, ()):
            if positions in found:
                raise ModelError(f"{self.frame.place(positions)} is given twice. Keep one.")
            found[positions] = entry
        for positions in self.frame.positions():
            if positions not in found:
                pairs = zip(self.frame.finite, positions, strict=True)
                key = ", ".join(spell((parent.states or ())[at]) for parent, at in pairs)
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
            spellings = (text for run in runs for text in (run, run.strip()))
            run = next((text for text in spellings if parent.find(text) is not None), pieces[0].strip())
            positions.append(parent.index(run))
            pieces = pieces[run.count(",") + 1 :]
            if not pieces:
                return tuple(positions)
        wanted = len(self.frame.finite)
        raise ModelError(f"it names too many states. Give {wanted}, one for each finite parent.")

    def entry(self, written: Any, positions: Positions | None) -> list[Exact] | Distribution:
        """A row or a distribution; with `positions`, the finite parents are put in."""
        if isinstance(written, dict) and self.width:
            by_state = {self.variable.index(state): probability for state, probability in written.items()}
            written = [by_state[at] for at in sorted(by_state)]
        elif isinstance(written, str):
            written = self.formula(written)
        if isinstance(written, Distribution):
            written = self.fitted(written.substitute({} if positions is None else self.frame.at(positions)))
            if written.family != "Categorical":
                return written
            written = list(written.args[0])
        if not self.width or not isinstance(written, list):
            fix = '`states`, or a distribution such as "Normal(0, 1)"'
            fix = f"a row of {self.width} probabilities" if self.width else fix
            raise ModelError(f"{written!s:.80} is not a distribution of this node. Give it {fix}.")
        return self.row(written, positions)

    def formula(self, text: str) -> Any:
        """What one entry's text means: a distribution, a row, or a bare density in the node's name."""
        own, is_scalar = self.variable.symbol, not self.width and self.variable.size is None
        if is_scalar and "(" in text and own.name not in self.reader.names:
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
        node, family, kind = self.variable, distribution.family, distribution.kind
        is_count = kind == "count" and not distribution.size
        has_same_range = self.width and is_count and distribution.support[:2] == (0, self.width - 1)
        if has_same_range and set(node.coordinates) == set(range(self.width)):
            return Categorical.of(map(distribution.density, node.coordinates))
        if kind != node.kind:
            fix = "Give every row a distribution of one kind"
            fix = "Remove `states`, or give a row of probabilities" if self.width else fix
            raise ModelError(f"the node is {node.kind}, but {family} is {kind}. {fix}.")
        if distribution.size != node.size:
            fix = f"Set size = {distribution.size}" if distribution.size else "Remove `size`, or use Normal"
            given = f"vectors of {distribution.size}" if distribution.size else "single numbers"
            raise ModelError(f"{family} gives {given}, which is not the node's size. {fix}.")
        if self.width:
            self.check_width(distribution.args[0])
        return distribution

    def check_width(self, row: Sequence[Any]) -> None:
        if len(row) != self.width:
            found = f"it has {len(row)} entries, but the node has {self.width} states"
            raise ModelError(f"{found}. Give one for each state.")

    def row(self, written: list[Any], positions: Positions | None) -> list[Exact]:
        """A row of probabilities. One of plain numbers that nearly sums to 1 is rescaled."""
        self.check_width(written)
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
            states = None if positions is None else self.frame.at(positions)
            probability = lowered(formula if states is None else substitute(formula, states))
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
