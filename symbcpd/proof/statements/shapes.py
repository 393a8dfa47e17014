"""The shapes of formulas in declared arrays. They tell how notation is to be read; proofs check their own."""

from collections.abc import Iterable, Mapping
from functools import reduce

from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree

Shape = tuple[SyntaxTree, ...]
"""The size of each axis; none for a number."""

_SQUARE = ("positive_definite", "positive_semidefinite", "symmetric")
DECLARATIONS = ("vector", "matrix", *_SQUARE)


def declared_shapes(assumptions: Iterable[SyntaxTree]) -> dict[str, Shape]:
    """The arrays that `vector(m, n)`, `matrix(A, k, n)` and the like declare, or that an equation defines."""
    shapes, assumptions = dict[str, Shape](), list(assumptions)
    for part in (part for assumption in assumptions for part in trees.conjuncts(assumption)):
        if part.kind == "call" and part.text in DECLARATIONS:
            array, *sizes = part.parts
            shapes[array.text] = tuple(sizes) * (2 if part.text in _SQUARE else 1)
    equations = [
        part.parts for each in assumptions for part in trees.conjuncts(each) if part.marks == ("==",)
    ]
    defined = [
        (name.text, value) for name, value in equations if trees.is_variable(name) and name.text not in shapes
    ]
    for name, value in defined * len(defined):  # in whatever order they depend on each other
        shapes |= {name: shape} if (shape := shape_of(value, shapes)) else {}
    return shapes


def shape_of(tree: SyntaxTree, shapes: Mapping[str, Shape]) -> Shape:
    """The shape of a formula whose arrays have these shapes.

    >>> shapes = declared_shapes(map(trees.filled, ["vector(x, n)", "matrix(A, k, n)"]))
    >>> list(map(trees.text_of, shape_of(trees.filled("2*exp(A @ x)"), shapes)))
    ['k']
    """
    kind, text, parts, marks = tree
    if trees.is_variable(tree) or (kind == "call" and "_" in text and text in shapes):  # or a named part
        return shapes.get(text, ())
    if kind == "call" and text in ("det", "trace", "norm"):
        return ()
    if kind == "call" and text in ("eye", "ones", "zeros"):
        return parts * 2 if text == "eye" else parts
    if kind == "call" and text in (*trees.RANGED, "Limit", "Derivative", "Expectation") and parts:
        return shape_of(parts[0], {**shapes, **bound_shapes(tree, shapes)})
    if kind == "call" and text in ("KL", "Entropy", "pdf"):
        return ()
    if kind == "call" and text == "Piecewise" and parts and parts[0].parts:
        return shape_of(parts[0].parts[0], shapes)
    found = [shape_of(part, shapes) for part in parts]
    if kind == "index":
        return found[0][len(parts) - 1 :]
    if kind == "transpose":
        return found[0][::-1]
    if kind == "list" and parts and parts[0].kind != "list" and any(found):  # vectors, joined end to end
        sizes = [shape[0] if shape else trees.number(1) for shape in found]
        return (reduce(lambda a, b: trees.joined(a, "+", b), sizes),)
    if kind == "list":
        return (trees.number(len(parts)), *found[0]) if parts and len(found[0]) < 2 else (tree, tree)
    if kind == "call" and text in ("outer", "diag") and found:
        return found[0] + found[-1] if len(found[0]) == 1 else found[0][:1]
    whole = found[0] if found else ()
    for at, shape in enumerate(found[1:]):
        if marks[at : at + 1] != ("@",) or not (whole and shape):
            whole = whole or shape
        elif len(whole) == 1 and is_row(parts[at + 1], shapes) and not is_row(parts[0], shapes):
            whole += shape
        else:
            whole = whole[:-1] + shape[1:]
    return () if kind == "call" and text == "hyper" else whole


def is_row(tree: SyntaxTree, shapes: Mapping[str, Shape]) -> bool:
    """Whether it is a transposed vector, or a product that begins with one and is still a vector."""
    if len(shape_of(tree, shapes)) != 1 or tree.kind not in ("transpose", "product", "negative", "sum"):
        return False
    return tree.kind == "transpose" or is_row(next(x for x in tree.parts if shape_of(x, shapes)), shapes)


def bound_shapes(tree: SyntaxTree, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes of the variables that an integral, a sum, a product or an expectation binds."""
    if tree.kind == "call" and tree.text == "Expectation" and len(tree.parts) == 3:
        return {tree.parts[1].text: value_shape(tree.parts[2], shapes)}
    if tree.kind != "call" or tree.text not in trees.RANGED:
        return {}
    spans = [span.parts for span in tree.parts[1:] if span.kind == "list" and span.parts]
    return {span[0].text: span[1].parts[:1] if len(span) == 2 else () for span in spans}


def value_shape(law: SyntaxTree, shapes: Mapping[str, Shape]) -> Shape:
    """The shape of a distribution's values."""
    if law.text == "Mixture" and len(law.parts) == 2 and law.parts[1].parts:
        return value_shape(law.parts[1].parts[0], shapes)
    if law.text in ("Categorical", "Softmax", "Truncated", "Density", "Mass", "Normalised"):
        return ()
    return next((shape[:1] for part in law.parts if (shape := shape_of(part, shapes))), ())
