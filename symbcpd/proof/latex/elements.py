"""Assumptions on an element, such as a_i > 0, which papers write to mean every element."""

from symbcpd.errors import FormulaError
from symbcpd.proof.latex.operators import less_one
from symbcpd.proof.latex.scope import Scope
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import filled, free_names, text_of

_WHOLE_RANGE = ("integer(j)", "1 <= j", "j >= 1", "0 <= j", "j >= 0", "j <= n", "j < n", "j <= n - 1")
Element = tuple[SyntaxTree, tuple[str, ...]]  # an array, and the letters that index it


def widened(conditions: list[SyntaxTree], used: set[str], scope: Scope) -> list[SyntaxTree]:
    """Each condition on a generic element, put on the whole array. `used` has the claim's free names."""
    parts = [part for condition in conditions for part in trees.conjuncts(condition)]
    plain = [part for part in parts if not _elements(part, used, scope)]

    def is_generic(letter: str, size: SyntaxTree) -> bool:
        whole = [filled(text, j=trees.name(letter), n=size) for text in _WHOLE_RANGE]
        whole = whole if scope.first_index == 0 else whole[:-2]
        return all(part in whole for part in plain if letter in free_names(part))

    def on_arrays(condition: SyntaxTree) -> SyntaxTree:
        found, wide = _elements(condition, used, scope), condition
        letters = {letter for _, index in found.values() for letter in index}
        for written, (array, _) in found.items():
            wide = trees.replaced(wide, written, array)
        pairs = (
            pair for array, index in found.values() for pair in zip(index, scope.shape(array), strict=True)
        )
        is_one_place = len({index for _, index in found.values()}) == 1 and not letters & free_names(wide)
        is_off_diagonal = all(len(set(index)) == len(index) for _, index in found.values())
        if is_one_place and is_off_diagonal and all(is_generic(*pair) for pair in pairs):
            return wide
        if letters - used:
            raise FormulaError(
                f"{text_of(condition):.80} is assumed of some elements, but the claim does not say which. "
                "Assume it of every element, or of those that the claim names."
            )
        return condition

    return [condition if condition in scope.typed else on_arrays(condition) for condition in conditions]


def _elements(condition: SyntaxTree, used: set[str], scope: Scope) -> dict[SyntaxTree, Element]:
    """The elements in it whose indices are free letters. One read before its array was declared is a name."""
    sizes = {name for shape in scope.shapes.values() for size in shape for name in free_names(size)}
    free, found = free_names(condition) - sizes, {}
    for part in trees.walk(condition):
        if part.kind == "index":
            array, *places = part.parts
            letters = [
                next((x for x in free if place in (trees.name(x), less_one(trees.name(x)))), "")
                for place in places
            ]
        elif part.kind == "name" and part.text in free - used and not scope.shape(part):
            stem, *labels = part.text.rsplit("_", 1)
            array, letters = trees.name(stem), [x * (x.isalpha() and x not in sizes) for x in "".join(labels)]
        else:
            continue
        if letters and all(letters) and len(letters) == len(scope.shape(array)):
            found[part] = array, tuple(letters)
    return found
