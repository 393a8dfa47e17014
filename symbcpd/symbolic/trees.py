"""Syntax trees as text again, and the variables that they bind. Nothing here evaluates or imports SymPy."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence

from symbcpd.errors import FormulaError
from symbcpd.symbolic.parser import MAX_DEPTH, SyntaxTree, parse_tree

RANGED = ("Integral", "Sum", "Product")
_BODY_FIRST = ("Limit", "Subs", "Expectation")  # whose arguments are the body, the variable and where it is
CONSTANT_NAMES = ("pi", "oo", "EulerGamma", "True", "False", "true", "false")
_LEVELS = {"or": 0, "and": 1, "comparison": 2, "sum": 3, "product": 4, "negative": 5, "not": 5, "power": 6}
_TIGHTEST = 7


def name(text: str) -> SyntaxTree:
    return SyntaxTree("name", text)


def call(function: str, *arguments: SyntaxTree) -> SyntaxTree:
    return SyntaxTree("call", function, arguments)


def listing(*items: SyntaxTree) -> SyntaxTree:
    return SyntaxTree("list", "", items)


def number(value: int) -> SyntaxTree:
    return SyntaxTree("number", str(value))


def joined(left: SyntaxTree, mark: str, right: SyntaxTree) -> SyntaxTree:
    """`left mark right` for one of + - * / @, without brackets that change nothing."""
    kind = "sum" if mark in "+-" else "product"
    parts, marks = (left.parts, left.marks) if left.kind == kind else ((left,), ())
    if right.kind == kind and mark in "+*" and "@" not in right.marks:
        return SyntaxTree(kind, "", (*parts, *right.parts), (*marks, mark, *right.marks))
    return SyntaxTree(kind, "", (*parts, right), (*marks, mark))


def negated(tree: SyntaxTree) -> SyntaxTree:
    """Minus the tree. A product takes the sign on its first factor, as it does when typed."""
    if tree.kind == "product":
        return tree._replace(parts=(negated(tree.parts[0]), *tree.parts[1:]))
    return SyntaxTree("negative", "", (tree,))


def conjunction(conditions: Sequence[SyntaxTree]) -> SyntaxTree:
    marks = ("&",) * (len(conditions) - 1)
    return SyntaxTree("and", "", tuple(conditions), marks) if marks else conditions[0]


def conjuncts(condition: SyntaxTree) -> list[SyntaxTree]:
    """The conditions that this one joins by `and`; a chain such as a < b < c gives each of its links."""
    if condition.kind == "and" or condition[:2] == ("call", "And"):
        return [inner for part in condition.parts for inner in conjuncts(part)]
    if condition.kind != "comparison":
        return [condition]
    links = zip(itertools.pairwise(condition.parts), condition.marks, strict=True)
    return [SyntaxTree("comparison", "", sides, (mark,)) for sides, mark in links]


def filled(template: str, /, **values: SyntaxTree) -> SyntaxTree:
    """The tree of `template`, with values for its names.

    >>> text_of(filled("a^2 + 1", a=parse_tree("x - y")))
    '(x - y)^2 + 1'
    """
    return substituted(parse_tree(template), values)


def is_variable(tree: SyntaxTree) -> bool:
    return tree.kind == "quoted" or (tree.kind == "name" and tree.text not in CONSTANT_NAMES)


def walk(tree: SyntaxTree) -> Iterator[SyntaxTree]:
    """The tree, and then each of its parts at any depth."""
    yield tree
    for part in tree.parts:
        yield from walk(part)


def text_of(tree: SyntaxTree, level: int = 0) -> str:
    """The text of a tree; in brackets if it binds more loosely than `level`.

    >>> text_of(parse_tree("((a)) - (b-c)*Sum(-A.T[k]**2,[k,0,n])"))
    'a - (b - c)*Sum(-A.T[k]^2, (k, 0, n))'
    """
    kind, text, parts, marks = tree
    own = _LEVELS.get(kind, _TIGHTEST)
    if marks or kind == "product":  # a product of one factor only brackets it
        text = text_of(parts[0], own + (kind not in ("sum", "product")))
        for mark, part in zip(marks, parts[1:], strict=True):
            text += (mark if mark in ("*", "/") else f" {mark} ") + text_of(part, own + 1)
    elif kind in ("negative", "not"):
        text = ("-" if kind == "negative" else "~") + text_of(parts[0], own)
    elif kind == "power":
        text = f"{text_of(parts[0], _TIGHTEST)}^{text_of(parts[1], _TIGHTEST)}"
    elif kind == "transpose":
        text = f"{text_of(parts[0], _TIGHTEST)}.T"
    elif kind == "index":
        text = f"{text_of(parts[0], _TIGHTEST)}[{', '.join(map(text_of, parts[1:]))}]"
    elif kind == "call":
        texts = list(map(text_of, parts))
        for at in range(len(parts)):
            if parts[at].kind == "list" and (text == "Piecewise" or (at and text in (*RANGED, "Derivative"))):
                texts[at] = f"({texts[at][1:-1]})" if len(parts[at].parts) > 1 else texts[at]
        text = f"{text}({', '.join(texts)})"
    elif kind == "list":
        text = f"[{', '.join(map(text_of, parts))}]"
    elif kind == "keyword":
        text = f"{text}={text_of(parts[0])}"
    elif kind in ("quoted", "label"):
        mark = "`" if kind == "quoted" else "'" if '"' in text else '"'
        text = mark + text + mark
    return f"({text})" if own < level else text


def derivative_parts(tree: SyntaxTree) -> tuple[SyntaxTree, list[SyntaxTree]]:
    """The body of a `Derivative`, and its variables, each repeated as often as its order."""
    body, *rest = tree.parts
    variables: list[SyntaxTree] = []
    given = [part for each in rest for part in (each.parts if each.kind == "list" else [each])]
    for before, part in itertools.pairwise([number(0), *given]):
        is_order = part.kind == "number" and part.text.isdigit() and len(part.text) < 3
        if is_order and before.kind != "number" and 0 < int(part.text) <= MAX_DEPTH:
            variables += [before] * (int(part.text) - 1)
        elif is_variable(part) or part.kind == "index":
            variables.append(part)
        else:
            variables.clear()
            break
    if not variables:
        raise FormulaError(
            f"Derivative needs variables, each with an order from 1 to {MAX_DEPTH} if any. "
            "Write Derivative(f, x) or Derivative(f, (x, 2))."
        )
    return body, variables


def limit_parts(tree: SyntaxTree) -> tuple[SyntaxTree, SyntaxTree, SyntaxTree, str]:
    """The body of a `Limit`, its variable, the place, and the side: "+" (as in SymPy), "-" or "+-"."""
    side = tree.parts[3] if len(tree.parts) == 4 else SyntaxTree("label", "+")
    side = side.parts[0] if side[:2] == ("keyword", "dir") else side
    if len(tree.parts) not in (3, 4) or side.kind != "label" or side.text not in ("+", "-", "+-"):
        raise FormulaError('Limit is misspelt. Write Limit(f, x, a), with "+", "-" or "+-" last for a side.')
    return tree.parts[0], tree.parts[1], tree.parts[2], side.text


def _binding(tree: SyntaxTree) -> tuple[SyntaxTree, SyntaxTree] | None:
    """If the tree binds a variable: the outermost one, and the part in which it is bound."""
    function, parts = tree.text if tree.kind == "call" else "", tree.parts
    if function in RANGED and len(parts) > 1 and parts[-1].kind == "list":
        return parts[-1].parts[0], tree._replace(parts=parts[:-1]) if len(parts) > 2 else parts[0]
    return (parts[1], parts[0]) if function in _BODY_FIRST and len(parts) > 2 else None


def bound_by(tree: SyntaxTree) -> list[str]:
    """The variables that the tree itself binds, if it is an integral, a sum or the like."""
    if not (binding := _binding(tree)):
        return []
    return [span.parts[0].text for span in tree.parts[1:]] if tree.text in RANGED else [binding[0].text]


def free_names(tree: SyntaxTree) -> set[str]:
    """The variables that no integral, sum, product or limit binds."""
    if not (binding := _binding(tree)):
        return {tree.text} if is_variable(tree) else set().union(*map(free_names, tree.parts))
    variable, scope = binding
    outside = tree.parts[2:] if tree.text in _BODY_FIRST else tree.parts[-1].parts[1:]
    return (free_names(scope) - {variable.text}).union(*map(free_names, outside))


def replaced(tree: SyntaxTree, old: SyntaxTree, new: SyntaxTree) -> SyntaxTree:
    """The tree with `new` for each part that is spelled as `old`."""
    return new if tree == old else tree._replace(parts=tuple(replaced(part, old, new) for part in tree.parts))


def fresh_name(stem: str, taken: Container[str]) -> str:
    """`stem`, numbered if need be, so that it differs from the names taken."""
    names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(1)))
    return next(each for each in names if each not in taken)


def substituted(tree: SyntaxTree, values: Mapping[str, SyntaxTree]) -> SyntaxTree:
    """The tree with values for free variables. A bound variable that would capture a name is renamed.

    >>> text_of(substituted(parse_tree("Sum(k*a, (k, 0, k))"), {"a": name("k"), "k": name("n")}))
    'Sum(k1*k, (k1, 0, n))'
    """
    if is_variable(tree):
        return values.get(tree.text, tree)
    if not (binding := _binding(tree)):
        return tree._replace(parts=tuple(substituted(part, values) for part in tree.parts))
    variable, scope = binding
    free = free_names(scope)
    inner = {key: value for key, value in values.items() if key != variable.text and key in free}
    brought = set().union(*map(free_names, inner.values()))
    if variable.text in brought:
        renamed = variable._replace(text=fresh_name(variable.text, brought | free))
        inner[variable.text], variable = renamed, renamed
    scope = substituted(scope, inner)
    if tree.text in _BODY_FIRST:
        return call(tree.text, scope, variable, *(substituted(part, values) for part in tree.parts[2:]))
    span = listing(variable, *(substituted(end, values) for end in tree.parts[-1].parts[1:]))
    return call(tree.text, *(scope.parts if len(tree.parts) > 2 else [scope]), span)
