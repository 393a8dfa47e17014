"""Names with their subscripts: a label, an index, or one of the few letters that have a meaning."""

import re
from typing import TYPE_CHECKING

from symbcpd.errors import FormulaError
from symbcpd.proof.latex import matrices, notation, operators
from symbcpd.proof.latex.scope import ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, number, text_of

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

EULER = filled("exp(1)")


def variable(formula: "Formula") -> SyntaxTree:
    """A name with its subscript and primes, or an array's element."""
    token = formula.take()
    below, above, primes = scripts = formula.scripts()
    is_prose = token.kind == "word" and token.text.lower() in notation.UNREAD_WORDS
    if is_prose or not token.text.isidentifier() or token[:2] == ("word", "d"):
        fix = "Leave it out." if token.text != "d" else r"Put it in an integral or in \frac{d}{dx}."
        raise FormulaError(f"{token.text!r:.60} stands where a formula belongs. {fix}")
    label = _label(below or ())
    if above and spelled(above) in ("*", r"\star"):
        label, above = f"{label}_star".lstrip("_"), None
    name = formula.scope.spelling(f"{token.text}_{label}" if label else token.text)
    found = trees.name(name)
    has_index = any(formula.scope.bound.get(x.text) for x in below or ())
    if below and (has_index or not formula.scope.is_variable(name)):
        found = _subscripted(formula, token, below) or found
    if below and found.kind == "index":
        return raised_element(formula, found.parts[0], scripts._replace(below=below, above=above))
    if found[:2] == ("call", "harmonic") and above and len(above) == 1 and above[0].opens("("):
        return call("harmonic", *found.parts, formula.read(above))
    if found == trees.name(name):
        if primes and not formula.scope.shape(found):
            found, primes = trees.name(name + "_prime" * primes), 0
        found = _meaning(formula, token, found)
    for _ in range(primes):
        found = matrices.transposed(found, formula.scope)
    return formula.raised(found, above)


def _meaning(formula: "Formula", token: Token, found: SyntaxTree) -> SyntaxTree:
    """What a name stands for, where that is not a plain variable."""
    if formula.scope.shape(found):
        return found
    if not formula.scope.is_variable(found.text):
        if found.text == "I" and (token.is_bold or any(formula.scope.shapes.values())):
            return matrices.IDENTITY
        if found.text == "e":
            return EULER
        if found.text in ("gamma_E", "gamma_e", "gamma_EM"):
            return trees.name("EulerGamma")
    if token.is_bold and not formula.scope.is_declaring:
        name = found.text
        raise FormulaError(
            f"{name} is bold, but no array is declared by that name. "
            f"Assume vector({name}, n), matrix({name}, k, n) or positive_definite({name}, n)."
        )
    return SyntaxTree("quoted", found.text) if found.text in formula.scope.quoted else found


def _subscripted(formula: "Formula", token: Token, below: Tokens) -> SyntaxTree | None:
    """What a letter with a subscript means, unless it is one name."""
    base, scope = trees.name(formula.scope.spelling(token.text)), formula.scope
    indices = [x.text for x in below if x.kind == "letter" and scope.bound.get(x.text)]
    if not scope.shape(base) and not scope.is_variable(base.text):
        if base.text == "I" and (token.is_bold or any(scope.shapes.values())):
            return call("eye", formula.read(below))
        if base.text == "H" and any(scope.is_variable(x.text) or x.text in scope.standing for x in below):
            return call("harmonic", formula.read(below))
    if not scope.shape(base) and indices and not token.is_bold:
        if len(indices) != len([x for x in below if not x.is_mark(",")]):
            raise FormulaError(f"{base.text} has an index, but is no array. Assume vector({base.text}, n).")
        operators.declare(base, indices, scope)
    is_label = token.is_bold or any(x.kind == "word" for x in below)
    return element(formula, base, below) if scope.shape(base) and not is_label else None


def raised_element(formula: "Formula", array: SyntaxTree, scripts: "Scripts") -> SyntaxTree:
    """An element with a superscript. A transpose is the array's, and a power the element's."""
    written, is_matrix = spelled(scripts.above or ()), len(formula.scope.shape(array)) == 2
    if is_matrix and (scripts.primes or written in (r"\top", "T", r"-\top", "-T")):
        for _ in range(scripts.primes):
            array = matrices.transposed(array, formula.scope)
        return element(formula, formula.raised(array, scripts.above), scripts.below or ())
    if scripts.primes or (is_matrix and written == "-1"):
        readings = f"an operation on {text_of(array)}", "one on its element"
        raise ambiguous("a superscript on an element", *readings, "Add brackets.")
    return formula.raised(element(formula, array, scripts.below or ()), scripts.above)


def element(formula: "Formula", array: SyntaxTree, below: Tokens) -> SyntaxTree:
    """An array's element. Indices count from 1, unless a sum starts them at 0."""
    scope = formula.scope
    runs, rank = between(below, ","), len(scope.shape(array))
    if len(runs) < rank:
        digits = [Token("number", digit) for digit in below[0].text] if below[0].kind == "number" else []
        runs = [[token] for token in (digits if len(below) == 1 else below)]
    if len(runs) != rank:
        raise FormulaError(f"{text_of(array):.80} has {rank} axes. Give it a subscript for each.")
    places = list(map(formula.read, runs))
    from_zero = [x for x in places if scope.says("j >= 0", j=x) or scope.says("0 <= j", j=x)]
    for place, size in zip(places, scope.shape(array), strict=True):
        if trees.is_variable(place) and not scope.is_variable(place.text):  # it stands for any element
            first, last = (
                (number(0), operators.less_one(size)) if scope.first_index == 0 else (number(1), size)
            )
            scope.assume(trees.conjuncts(filled("integer(j) & a <= j <= b", j=place, a=first, b=last)))
    for name in set().union(*map(trees.free_names, places)):
        if (ends := scope.bound.get(name)) and ends[0] in (number(0), number(1)):
            scope.counts_from(int(ends[0].text) if trees.name(name) in places else 1)
    if scope.first_index != 0:
        scope.counts_from(1)
        if number(0) in places:
            raise ambiguous(f"{text_of(array)}_0", "its first element", "another array", "Declare that.")
        places = [place if place in from_zero else operators.less_one(place) for place in places]
    return SyntaxTree("index", "", (array, *places))


def _label(below: Tokens) -> str:
    """A subscript as part of a name."""
    signs = {"+": "plus", "-": "minus", "|": "_given_", ",": "_", "*": "star", r"\infty": "inf"}
    text = "".join(signs.get(x.text, x.text) if x.kind != "bracket" else _label(x.parts) for x in below)
    return re.sub(r"\W", "", text)
