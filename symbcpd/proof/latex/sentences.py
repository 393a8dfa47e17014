"""A pasted display as a whole: its rows, its chains of equalities, and the conditions that follow them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from symbcpd.errors import FormulaError, located
from symbcpd.proof.latex import elements, laws, matrices, notation, operators
from symbcpd.proof.latex.clauses import (
    VERBS,
    clauses_of,
    definition,
    is_prose,
    joined_rows,
    reads_as_condition,
    urgency,
    wholeness,
)
from symbcpd.proof.latex.formulas import Formula
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled, split, tokens_of, walk
from symbcpd.proof.statements.stating import parsed
from symbcpd.proof.texts import is_latex
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree, excerpt
from symbcpd.symbolic.trees import call, filled, free_names, number

_SIGNS = {
    "+": "x > 0",
    "++": "x > 0",
    ">0": "x > 0",
    ">=0": "x >= 0",
    "0": "x >= 0",
    ">=1": "x >= 1",
    "-": "x < 0",
}


class Reading(NamedTuple):
    """LaTeX in the formula language."""

    claim: SyntaxTree
    assumptions: list[SyntaxTree]
    naturals: list[str]
    """Names in a bare N, which are read from 0 on, though some authors start at 1."""


def read(claim: str, assumptions: Sequence[str], *, is_formula: bool = False, macros: str = "") -> Reading:
    r"""A claim (or a formula) and its assumptions, any of which may be LaTeX.

    >>> claim, assumptions, _ = read(r"$\int_0^\infty e^{-ax}\,dx = \frac1a, \quad a > 0.$", [])
    >>> trees.text_of(claim), list(map(trees.text_of, assumptions))
    ('Integral(exp(-a*x), (x, 0, oo)) == 1/a', ['a > 0'])
    """
    found = (text := _Text(claim, assumptions, macros)).reading(is_formula)
    names = set().union(*map(free_names, (found.claim, *found.assumptions))) - text.scope.spelled
    stems = {name.rpartition("_")[0] for name in names if not name.endswith("_0")}
    if early := [each for each in text.scope.inferred if each.parts[0].text in stems]:
        # An element, such as x_1, stood before the sum that declares its array.
        return _Text(claim, [*assumptions, *map(trees.text_of, early)], macros).reading(is_formula)
    return found


class _Text:
    """A claim and its assumptions, read in one scope: first the conditions, since they declare the arrays."""

    def __init__(self, claim: str, assumptions: Sequence[str], macros: str) -> None:
        self.claim, self.scope = claim, Scope()
        self.formula = Formula((), self.scope)
        self.naturals: list[str] = []
        self.definitions: dict[str, SyntaxTree] = {}
        plain = [text for text in (claim, *assumptions) if not is_latex(text)]
        formulas = {text: parsed(text) for text in plain}
        self.scope.assume(formulas[text] for text in assumptions if text in formulas)
        self.scope.typed = list(self.scope.assumptions)
        self.scope.quoted = {
            x.text for tree in formulas.values() for x in trees.walk(tree) if x.kind == "quoted"
        }
        self.scope.spelled = set().union(*map(free_names, formulas.values()))
        self.tokens = {}
        for text in (claim, *assumptions):
            if text not in formulas:
                with located(f"LaTeX {excerpt(text)}"):
                    self.tokens[text] = tokens_of(f"{macros}\n{text}", self.scope.spelled)
        uses = Counter[str]()
        for run in (run for tokens in self.tokens.values() for run in walk(tokens)):
            self._survey(run, uses)
        self.scope.standing = set(+uses)

    def _survey(self, run: Tokens, uses: Counter[str]) -> None:
        """Note the letters that stand without an argument, those that are transposed, and their uses."""
        for at, token in enumerate(run):
            after = [*run[at + 1 : at + 3], Token("end", ""), Token("end", "")]
            script = spelled(after[1].parts or after[1:2]).removeprefix("\\")
            is_end = any(x.is_mark(*operators.OPERATORS) for x in (token, run[max(at - 2, 0)]))
            uses[token.text] += token.kind == "letter"
            if after[0].is_mark("_") or (after[0].is_mark("^") and script == "T"):
                uses[script] -= not is_end
            if (
                token.kind == "letter"
                and not after[0].opens("(", "{")
                and not after[0].is_mark("_", "'", "^")
            ):
                self.scope.bare.add(token.text)
            if after[0].is_mark("^") and script in ("top", "T"):
                self.scope.transposed |= {x.text for x in token.parts or [token] if x.kind == "letter"}

    def reading(self, is_formula: bool) -> Reading:
        claims: list[Tokens] = []
        conditions: list[tuple[str, Tokens]] = []
        for text, tokens in self.tokens.items():
            with located(f"LaTeX {excerpt(text)}"):
                first, *_ = split(tokens, lambda x: x.is_mark(",", r"\quad") or is_prose(x))
                if is_formula and text == self.claim:
                    claims.append([x for x in joined_rows(first) if not x.is_mark(".")])
                    tokens = tokens[len(first) :]
                for clause, is_condition in clauses_of(tokens):
                    is_aside = bool(claims) and (
                        is_formula
                        or reads_as_condition(clause, tokens)
                        or _defines(clause, [*claims, *(each for _, each in conditions)])
                    )
                    if text != self.claim or is_condition or is_aside:
                        conditions.append((text, clause))
                    else:
                        claims.append(clause)
        while len(claims) > 1 and _defines(claims[0], claims[1:]):
            conditions.append((self.claim, claims.pop(0)))
        self._assume_all(sorted(conditions, key=lambda each: urgency(each[1])))
        if self.claim not in self.tokens:
            return self._with_assumptions(self._finished([parsed(self.claim)])[0])
        with located(f"LaTeX {excerpt(self.claim)}"):
            if not claims:
                raise FormulaError("it claims nothing. Give an equation or an inequality.")
            found = [self._side(claims[0])] if is_formula else list(map(self._chain, claims))
            (whole,) = self._finished([trees.conjunction(found)])
            self._check_variables(whole)
            return self._with_assumptions(self._with_euler(whole))

    def _with_assumptions(self, claim: SyntaxTree) -> Reading:
        found = elements.widened(self._finished(self.scope.assumptions), free_names(claim), self.scope)
        return Reading(claim, found, self.naturals)

    def _assume_all(self, conditions: list[tuple[str, Tokens]]) -> None:
        """In order, but a definition waits for those of the names in it, which may be arrays."""
        while conditions:
            defined = {sides[0][0].text for _, clause in conditions if (sides := definition(clause))}
            ready = (
                at
                for at, (_, clause) in enumerate(conditions)
                if not (sides := definition(clause)) or not (_letters(sides[1]) - {clause[0].text}) & defined
            )
            text, clause = conditions.pop(next(ready, 0))
            with located(f"LaTeX {excerpt(text)}"):
                self._assume(clause)

    def _side(self, tokens: Tokens) -> SyntaxTree:
        """A formula to evaluate, which may follow its name, as in Z = …"""
        *names, last = [side for side in between(tokens, "=") if side] or [[]]
        if len(names) > 1 or (names and not self._is_name(names[0], last)):
            raise FormulaError("it is an equation, not a formula. Give one side, or use prove.")
        return matrices.column(self.formula.read(last), self.scope)

    def _chain(self, tokens: Tokens) -> SyntaxTree:
        """A chain. Where it opens by naming what it computes, as Z = a = b does, the name is left out."""
        first, *others = between(tokens, *notation.RELATIONS)
        if len(others) > 1 and tokens[len(first)].is_mark("=") and self._is_name(first, tokens[len(first) :]):
            return self._chain(tokens[len(first) + 1 :])
        return self.formula.comparison(tokens)

    def _is_name(self, side: Tokens, rest: Tokens) -> bool:
        if not side or side[0].kind not in ("letter", "word") or self.scope.is_variable(side[0].text):
            return False
        (probe := self.formula.inner(side)).take()
        with suppress(FormulaError):
            probe.scripts()
        if probe.at + (probe.peek().kind == "bracket") < len(side):
            return False
        try:
            found = self.formula.read(side)
        except FormulaError:
            return True
        is_used = any(side[0].text == x.text for run in walk(rest) for x in run)
        return not is_used and side[0].text in {x.partition("_")[0] for x in free_names(found)}

    def _finished(self, conditions: Sequence[SyntaxTree]) -> list[SyntaxTree]:
        found = [self.scope.sized(condition) for condition in conditions]
        for _ in self.definitions:
            found = [trees.substituted(condition, self.definitions) for condition in found]
        return found

    def _check_variables(self, claim: SyntaxTree) -> None:
        if loose := sorted(free_names(claim) & self.scope.laws.keys()):
            raise FormulaError(rf"{loose[0]} is random, but stands outside \mathbb{{E}}. Put it in one.")
        for variable in self.scope.unlimited:
            if variable.text in free_names(claim):
                written = rf"\int … d{variable.text}"
                raise ambiguous(written, "an antiderivative", "all of the line", "Give it limits.")

    def _with_euler(self, claim: SyntaxTree) -> SyntaxTree:
        """A gamma of which nothing is assumed, and which one side of an equation lacks, is Euler's."""
        if "gamma" in self.scope.assumed or claim.kind != "comparison":
            return claim
        around = {part.text for part in trees.walk(claim) if "gamma" in free_names(part)}
        if not around or "pdf" in around or all("gamma" in free_names(side) for side in claim.parts):
            return claim
        if set(claim.marks) != {"=="} or around & {*trees.RANGED, "Limit"}:
            fix = r"Write \gamma_E, or assume something of the variable."
            raise ambiguous(r"\gamma", "Euler's constant", "a variable", fix)
        return trees.substituted(claim, {"gamma": trees.name("EulerGamma")})

    def _assume(self, clause: Tokens) -> None:
        verb = next((x for x in clause if x.is_mark(*VERBS) or wholeness(x)), None)
        if verb is None:
            raise FormulaError(f"{spelled(clause):.80} says nothing that is true or false. Leave it out.")
        at, scope = clause.index(verb), self.scope
        subjects, rest = between(clause[:at], ","), clause[at + 1 :]
        if (sides := definition(clause)) and sides[0][-1].opens("(") and not laws.is_bare_law(rest):
            key = [x for token in sides[0][:-1] for x in token.parts or [token] if not x.is_mark("_")]
            scope.functions[spelled(key)] = sides[0][-1].parts, rest
            if len(rest) == 2 and laws.is_family(rest[0]):  # as a density, it names its distribution too
                with suppress(FormulaError):
                    scope.named_laws[clause[0].text] = laws.law(self.formula, rest)
            return
        subjects = [list(sides[0][:-1])] if sides and sides[0][-1].opens("(") else subjects
        scope.is_declaring = verb.text not in notation.RELATIONS or bool(sides)
        try:
            names = list(map(self.formula.read, subjects))
        finally:
            scope.is_declaring = False
        if verb.text == r"\sim":
            scope.laws |= {name.text: laws.law(self.formula, rest) for name in names}
        elif sides and laws.is_bare_law(rest):
            scope.named_laws[names[0].text] = laws.law(self.formula, rest)
        elif verb.text == r"\in":
            scope.assume(condition for name in names for condition in self._member(name, rest))
        elif verb.text == r"\succ" and spelled(rest) == "0":
            for name in names:
                size = scope.shape(name)[:1] or (scope.only_size(name.text),)
                scope.assumptions = [x for x in scope.assumptions if x != call("matrix", name, *size * 2)]
                scope.assume([call("positive_definite", name, *size)])
        elif template := wholeness(verb):
            scope.assume(part for name in names for part in trees.conjuncts(filled(template, n=name)))
        elif verb.text == "=" and any(x.is_mark(r"\dots") for x in rest):
            scope.assume(condition for name in names for condition in self._counted(name, rest))
        elif sides and trees.is_variable(names[0]):
            self.definitions[names[0].text] = value = self.formula.read(rest)
            scope.shapes[names[0].text] = scope.shape(value)
            scope.assumed.add(names[0].text)
        else:
            scope.assume(self.formula.comparison([*subject, *clause[at:]]) for subject in subjects)

    def _counted(self, name: SyntaxTree, items: Tokens) -> list[SyntaxTree]:
        """n = 0, 1, 2, …, with or without a last."""
        runs = between(items, ",")
        listed = [spelled(run) for run in runs[: [spelled(run) for run in runs].index(r"\dots")]]
        if (
            not listed
            or not all(map(str.isdigit, listed))
            or int(listed[-1]) - int(listed[0]) != len(listed) - 1
        ):
            raise FormulaError(f"the list {spelled(items):.60} is not read. Give consecutive whole numbers.")
        last = (
            [filled("n <= m", n=name, m=self.formula.read(runs[-1]))] if len(runs) > len(listed) + 1 else []
        )
        return [call("integer", name), filled("n >= m", n=name, m=number(int(listed[0]))), *last]

    def _member(self, name: SyntaxTree, region: Tokens) -> list[SyntaxTree]:
        head = region[0] if region else Token("end", "")
        if len(region) == 1 and head.opens(r"\{") and any(x.is_mark(r"\dots") for x in head.parts):
            return self._counted(name, head.parts)
        if len(region) == 1 and head.opens("(", "[") and len(ends := between(head.parts, ",")) == 2:
            lo, hi = map(self.formula.read, ends)
            above = filled("x >= a" if head.text == "[" else "x > a", x=name, a=lo)
            below = filled("x <= b" if head.closing == "]" else "x < b", x=name, b=hi)
            return [*[above] * (lo != filled("-oo")), *[below] * (hi != filled("oo"))]
        low, high, _ = (rest := self.formula.inner(region[1:])).scripts()
        if spelled(high or ()) in _SIGNS.keys() - {"0"} or spelled(high or ()) == "*":
            low, high = high, None
        sign = "+" if head.text == "N" and spelled(low or ()) == "*" else spelled(low or ())
        sizes = [self.formula.read(run) for run in between(high, "*")] if high else []
        if head.text == "S" and sign == "++" and len(sizes) == 1:
            return [call("positive_definite", name, *sizes)]
        is_known = head.kind == "set" and head.text in "RZN" and sign in ("", *_SIGNS) and len(sizes) < 3
        if not is_known or rest.at < len(rest.tokens):
            raise FormulaError(
                f"the set {spelled(region):.60} is not read. State the condition as a comparison."
            )
        found = [call("vector" if len(sizes) == 1 else "matrix", name, *sizes)] if sizes else []
        if head.text == "N" and not sign:
            sign = "0"
            self.naturals.append(name.text)
        found += [call("integer", name)] * (head.text != "R") + [
            filled(_SIGNS.get(sign, "0"), x=name)
        ] * bool(sign)
        self.scope.assumed.add(name.text)
        return found


def _letters(tokens: Tokens) -> set[str]:
    return {token.text for run in walk(tokens) for token in run if token.kind in ("letter", "word")}


def _defines(clause: Tokens, claims: Sequence[Tokens]) -> bool:
    """Whether an equation says what a name in the others is."""
    if (sides := definition(clause)) is None:
        return False
    name = [token for token in sides[0] if not token.opens("(")]
    runs = (run for claim in claims for run in walk(claim))
    return any(list(run[at : at + len(name)]) == name for run in runs for at in range(len(run)))
