"""What the assumptions, and the rest of a claim, say of each name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from symbcpd.errors import FormulaError
from symbcpd.proof.latex.tokens import Tokens
from symbcpd.proof.statements.shapes import Shape, declared_shapes, shape_of
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree

ANY_SIZE = SyntaxTree("label", "size")


def ambiguous(written: str, first: SyntaxTree | str, second: SyntaxTree | str, fix: str) -> FormulaError:
    """The error for notation that has two readings."""
    one, other = (each if isinstance(each, str) else trees.text_of(each) for each in (first, second))
    return FormulaError(f"{written:.120} is ambiguous: it may mean {one:.200} or {other:.200}. {fix}")


@dataclass
class Scope:
    assumptions: list[SyntaxTree] = field(default_factory=list)
    typed: list[SyntaxTree] = field(default_factory=list)
    """The assumptions that were given in the formula language."""
    inferred: list[SyntaxTree] = field(default_factory=list)
    """The declarations that follow from the subscripts in a sum."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    assumed: set[str] = field(default_factory=set)
    """The names that the assumptions mention."""
    bare: set[str] = field(default_factory=set)
    """The letters that stand somewhere without a bracket after them, and so are no functions."""
    laws: dict[str, SyntaxTree] = field(default_factory=dict)
    """The distribution of each random variable."""
    named_laws: dict[str, SyntaxTree] = field(default_factory=dict)
    """The distributions that the text gives names, as in p = N(0, 1)."""
    functions: dict[str, tuple[Tokens, Tokens]] = field(default_factory=dict)
    """The parameters and the body of each function that the text defines."""
    bound: dict[str, tuple[SyntaxTree, ...]] = field(default_factory=dict)
    """The variables of the operators being read; an index has its two ends."""
    integrated: list[SyntaxTree] = field(default_factory=list)
    """The variables of the integrals read so far."""
    unlimited: list[SyntaxTree] = field(default_factory=list)
    """Those among them whose integrals have no limits."""
    unclosed: list[SyntaxTree] = field(default_factory=list)
    """The integrals that no differential closes, since it stands first or in a numerator."""
    spelled: set[str] = field(default_factory=set)
    """The names in the texts that are not LaTeX."""
    quoted: set[str] = field(default_factory=set)
    """Those among them that stand in backquotes."""
    transposed: set[str] = field(default_factory=set)
    """The letters that stand in something transposed."""
    standing: set[str] = field(default_factory=set)
    """The letters that stand somewhere other than as another's whole subscript, or as its superscript T."""
    is_declaring: bool = False
    """Whether a bold name may be new."""
    first_index: int | None = None
    """Whether the paper counts from 0 or from 1, once that shows."""

    def assume(self, conditions: Iterable[SyntaxTree]) -> None:
        new = [condition for condition in conditions if condition not in self.assumptions]
        self.assumptions += new
        self.shapes |= declared_shapes(new)
        self.assumed = self.assumed.union(*map(trees.free_names, new))

    def says(self, template: str, **values: SyntaxTree) -> bool:
        """Whether this very condition is assumed."""
        return any(trees.filled(template, **values) in trees.conjuncts(each) for each in self.assumptions)

    def shape(self, tree: SyntaxTree) -> Shape:
        return shape_of(tree, self.shapes)

    def is_variable(self, name: str) -> bool:
        return name in self.assumed or name in self.bound or name in self.laws

    def spelling(self, name: str) -> str:
        """The name as the assumptions spell it, such as sigma1 for sigma_1."""
        others = (name, name.replace("_", ""), name.removeprefix("var"), "_".join(name.split("_")[::-1]))
        return next((other for other in others if self.is_variable(other) or other in self.spelled), name)

    def only_size(self, what: str) -> SyntaxTree:
        """The size that all declared arrays share."""
        sizes = list(dict.fromkeys(size for shape in self.shapes.values() for size in shape))
        if len(sizes) > 1:
            raise ambiguous(f"the size of {what}", sizes[0], sizes[1], "State it.")
        if not sizes:
            raise FormulaError(f"the size of {what} is unknown. Declare an array, as in vector(m, n).")
        return sizes[0]

    def sized(self, tree: SyntaxTree, size: SyntaxTree | None = None) -> SyntaxTree:
        """The tree, with a size for each identity matrix that lacks one."""
        if ANY_SIZE not in trees.walk(tree):
            return tree
        return trees.replaced(tree, ANY_SIZE, size or self.only_size("I"))

    def counts_from(self, first: int) -> None:
        if self.first_index not in (None, first):
            raise ambiguous("a subscript", "an index counted from 0", "from 1", "Count all alike.")
        self.first_index = first

    @contextmanager
    def binding(self, shapes: Mapping[str, Shape], ends: tuple[SyntaxTree, ...] = ()) -> Iterator[None]:
        """Within an operator whose variables have these shapes."""
        bound, outer = self.bound, {name: self.shapes.get(name, ()) for name in shapes}
        self.bound = bound | dict.fromkeys(shapes, ends)
        self.shapes |= shapes
        try:
            yield
        finally:
            self.bound = bound
            self.shapes |= outer
