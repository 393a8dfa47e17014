"""Formulas cut into lines that fit a page, with names for the parts that would not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import free_names, text_of

WIDTH = 100
"""The most characters of the formula language in a line. Typeset, so many fit a page."""
_SHORTEST_NAMED = 16
_MOST_NAMES = 12

Line = tuple[str, SyntaxTree]
"""The sign that joins it to the line before, and its formula."""


def length(tree: SyntaxTree) -> int:
    return len(text_of(tree))


def broken(tree: SyntaxTree) -> list[Line]:
    """A sum cut between its terms, and a product between its factors, with its divisors on the first line."""
    if length(tree) <= WIDTH or tree.kind not in ("sum", "product") or "@" in tree.marks:
        return [("", tree)]
    lines: list[Line] = []
    is_open = False  # whether the last line may take more
    for mark, part in _divisors_early(list(zip(("", *tree.marks), tree.parts, strict=True))):
        longer = trees.joined(lines[-1][1], mark, part) if is_open else None
        if longer and (mark == "/" or length(longer) <= WIDTH):
            lines[-1] = (lines[-1][0], longer)
            continue
        (_, start), *rest = broken(part) if tree.kind == "sum" and part.kind == "product" else [("", part)]
        needs_brackets = start.kind == "sum" or (start.kind == "negative" and bool(mark))
        lines += [(mark, SyntaxTree("product", "", (start,)) if needs_brackets else start), *rest]
        is_open = not rest
    return lines


def _divisors_early(parts: list[Line]) -> list[Line]:
    """The parts in order, but with any divisors after as many factors as share the first line with them."""
    divisors, others = ([part for part in parts if (part[0] == "/") == wanted] for wanted in (True, False))
    room = WIDTH - sum(length(part) + 3 for _, part in divisors)
    count = max(1, sum(used <= room for used in accumulate(length(part) + 3 for _, part in others)))
    return [*others[:count], *divisors, *others[count:]]


def _bound_names(tree: SyntaxTree) -> set[str]:
    calls = (part for part in trees.walk(tree) if part.kind == "call")
    return {name for part in calls for name in trees.bound_by(part)}


class Abbreviations:
    """Names for long parts of formulas, as in "where c_1 = …". One with a bound variable is a function."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.named: dict[SyntaxTree, SyntaxTree] = {}
        self.fresh: list[tuple[SyntaxTree, SyntaxTree]] = []
        """The names that are not yet explained, each with what it stands for."""

    def shortened(self, formulas: Sequence[SyntaxTree]) -> list[SyntaxTree]:
        """The formulas, with names wherever a line would be too long without."""
        found, bound = list(formulas), set().union(*map(_bound_names, formulas))
        for _ in range(_MOST_NAMES * len(found)):
            every = [*found, *(meaning for _, meaning in self.fresh)]
            long = [line for tree in every for _, line in broken(tree) if length(line) > WIDTH]
            if not long or not (part := self._best_part(long[0], every)):
                break
            if part not in self.named:
                self.named[part] = self._new_name(sorted(free_names(part) & bound))
                self.fresh.append((self.named[part], part))
            name = self.named[part]
            found = [trees.replaced(tree, part, name) for tree in found]
            self.fresh = [
                (own, tree if own == name else trees.replaced(tree, part, name)) for own, tree in self.fresh
            ]
        return found

    def _best_part(self, line: SyntaxTree, formulas: Sequence[SyntaxTree]) -> SyntaxTree | None:
        """The part whose name saves most, of those that fit a line themselves."""
        uses = Counter(part for tree in formulas for part in trees.walk(tree))
        sizes = {part: length(part) for part in _nameable(line)}
        fitting = [part for part, size in sizes.items() if _SHORTEST_NAMED <= size <= WIDTH - 8]
        return max(fitting, key=lambda part: (part in self.named, sizes[part] * uses[part]), default=None)

    def _new_name(self, variables: Sequence[str]) -> SyntaxTree:
        stem = "f" if variables else "c"
        names = (f"{stem}_{count}" for count in range(1, len(self.taken) + 2))
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return trees.call(name, *map(trees.name, variables)) if variables else trees.name(name)


def _nameable(tree: SyntaxTree, is_inside: bool = False) -> Iterator[SyntaxTree]:
    """The parts that are values; but not the integrals and the outermost sums, which a proof is about."""
    is_inside |= bool(trees.bound_by(tree))
    for part in tree.parts:
        operators = {inner.text for inner in trees.walk(part) if trees.bound_by(inner)}
        is_value = part.kind in ("sum", "product", "power", "call", "negative")
        if is_value and not operators - ({"Sum", "Product"} if is_inside else set()):
            yield part
        yield from _nameable(part, is_inside)
