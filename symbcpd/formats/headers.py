"""Which column of a table belongs to which node."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from difflib import SequenceMatcher
from itertools import product
from typing import NamedTuple

from symbcpd.errors import DataError
from symbcpd.formats.cells import as_text, listing, tidy

SEQUENCE = "sequence"

_COMPONENT = re.compile(r"(.*?)\s*\[\s*(\d{1,9})\s*\]")
_UNIT = re.compile(r"\s*(\(.*\)|\[.*\])$")
_Claims = dict[str, dict[int | None, Hashable]]
"""For each node that headers name, the header of each component, or under None that of the whole."""


class ColumnLayout(NamedTuple):
    """Where each observed node's values are."""

    nodes: dict[str, Hashable | list[Hashable]]  # A node's header, or the list of its components' headers.
    sequence: Hashable | None
    unread: list[Hashable]  # The columns that name neither a node nor the sequences.


def is_sequence(header: Hashable) -> bool:
    """Whether this is the column that tells sequences apart."""
    return str(header).strip().lower() == SEQUENCE


class HeaderMatcher:
    """Matches headers to nodes, and refuses those that may have been meant for a node but are not read.

    `sizes` has each node's size, or None for a scalar. `required` nodes must have columns. If the user has
    `settled` which nodes are observed, no other is read.
    """

    def __init__(self, sizes: Mapping[str, int | None], required: Collection[str], settled: bool) -> None:
        self.sizes, self.required, self.settled = sizes, required, settled
        self.readable = [name for name in sizes if name in required or not settled]
        self._exact = {tidy(spell(name)): name for spell in (as_text, str) for name in sizes}
        folded = {name: tidy(name).casefold() for name in self.readable}
        counts = Counter(folded.values())  # Two names may differ only in case.
        self._folded = {key: name for name, key in folded.items() if counts[key] == 1}

    def wants(self, header: str) -> bool:
        """Whether a column with this header may be needed."""
        return is_sequence(header) or self._meaning(header, any_case=True) is not None

    def unnamed(self, headers: Collection[Hashable]) -> list[str]:
        """The nodes that `headers` leave out. A header that nearly names one is refused."""
        claims = self._claims(headers, any_case=True)
        absent = [name for name in self.readable if name not in claims]
        if absent:
            self._refuse_near_misses([h for h in headers if not self._meaning(h, any_case=True)], absent)
        return absent

    def match(self, headers: tuple[Hashable, ...], in_file: bool) -> ColumnLayout:
        """Find the columns. In a file, a header that is in another case throughout is understood."""
        exact = {header for header in headers if self._meaning(header, any_case=False)}
        claims = self._claims(headers, any_case=False)
        if self.settled or (in_file and not exact):
            claims = self._claims(headers, any_case=True, skip=claims) | claims
        nodes = {name: self._columns(name, claims[name]) for name in self.readable if name in claims}

        claimed = {header for parts in claims.values() for header in parts.values()}
        unused = [header for header in headers if header not in claimed and header not in exact]
        sequences = [header for header in unused if is_sequence(header)]
        if len(sequences) > 1:
            raise DataError(f"the columns {listing(sequences)} both name the sequences. Keep one.")
        unused = [header for header in unused if not is_sequence(header)]

        absent = [name for name in self.readable if name not in nodes]
        self._refuse_near_misses(unused, absent)
        have = f"The columns are {listing(headers)}." if headers else "There are no columns."
        for name in absent:
            if name in self.required:
                raise DataError(f"node {name!r} must be given, but no column has its name. {have} Add one.")
        if not nodes:
            fix = f"Name the columns after the nodes that they observe, among {listing(self.sizes)}."
            raise DataError(f"no column matches a node. {have} {fix}")
        if not sequences and not self.settled:
            self._refuse_near_misses(unused, [SEQUENCE])
        return ColumnLayout(nodes, sequences[0] if sequences else None, unused)

    def _meaning(self, header: Hashable, any_case: bool) -> tuple[str, int | None] | None:
        """The node that a header names, and the component if it names one."""
        text = tidy(str(header))
        readings: list[tuple[str, int | None]] = [(text, None)]
        if component := _COMPONENT.fullmatch(text):
            readings.append((component[1], int(component[2])))
        for stem, index in readings:
            name = self._exact.get(stem) or (self._folded.get(stem.casefold()) if any_case else None)
            if name is not None and (index is None or self.sizes[name] is not None):
                return name, index
        return None

    def _claims(self, headers: Iterable[Hashable], any_case: bool, skip: Collection[str] = ()) -> _Claims:
        claims: _Claims = {}
        readable = set(self.readable).difference(skip)
        for header in headers:
            name, index = self._meaning(header, any_case) or (None, None)
            if name in readable:
                parts = claims.setdefault(name, {})
                if parts and (index is None or index in parts or None in parts):
                    both = f"{parts.get(index, next(iter(parts.values())))!r} and {header!r}"
                    raise DataError(f"the columns {both} both give node {name!r}. Keep one.")
                parts[index] = header
        return claims

    def _columns(self, name: str, parts: Mapping[int | None, Hashable]) -> Hashable | list[Hashable]:
        if None in parts:
            return parts[None]
        size = self.sizes[name] or 0
        if set(parts) != set(range(size)):
            raise DataError(
                f"node {name!r} has {size} components, but its columns are {listing(parts.values())}. "
                f"Give '{name}[0]' to '{name}[{size - 1}]', with empty cells for any that is never seen."
            )
        return [parts[index] for index in range(size)]

    def _refuse_near_misses(self, unused: list[Hashable], absent: list[str]) -> None:
        for header, name in product(unused, absent):
            spelled = name if self.sizes.get(name) is None else f"{name}[0]"
            if nearly(str(header), name) or nearly(str(header), spelled):
                fix = "Rename the column"
                if name not in self.required:
                    fix += ", or else say which nodes are observed (observed=, --observed)"
                raise DataError(f"column {header!r} matches no node, but is nearly {spelled!r}. {fix}.")


def nearly(first: str, second: str) -> bool:
    """Whether two names differ only by case, punctuation, a unit in brackets or a typing error.

    >>> nearly("water level (m)", "WaterLevel"), nearly("Rian", "Rain"), nearly("date", "Rate")
    (True, True, False)
    """
    target = _letters(second)
    for text in {_letters(first), _letters(_UNIT.sub("", first))}:
        if not text or abs(len(text) - len(target)) > len(target) // 2:
            continue
        is_anagram = len(text) > 3 and sorted(text) == sorted(target)
        if is_anagram or SequenceMatcher(None, text, target).ratio() >= 0.8:
            return True
    return False


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, tidy(name).casefold()))
