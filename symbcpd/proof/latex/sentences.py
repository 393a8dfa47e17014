"""A pasted display as a whole: its rows, its chains of equalities, and the conditions that follow them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from symbcpd.errors import FormulaError, located
from symbcpd.proof.latex import functions, matrices, notation
from symbcpd.proof.latex.formulas import Formula
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled, split, tokens_of, walk
from symbcpd.proof.statements.stating import parsed
from symbcpd.proof.texts import is_latex
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree, excerpt
from symbcpd.symbolic.trees import call, filled, free_names, number

_VERBS = (
    *notation.RELATIONS,
    r"\in",
    r"\sim",
    r"\succ",
    r"\succeq",
    *notation.NOT_CLAIMS.keys() - {r"\dots"},
)
_CONTINUING = ("+", "-", "*", "/", *notation.RELATIONS)
_PUNCTUATION = (",", ";", ".", ":", r"\quad", r"\forall", r"\land", r"\wedge")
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
    return _Text(claim, assumptions, macros).reading(is_formula)


def _is_prose(token: Token) -> bool:
    return token.kind == "word" and set(token.text.lower().strip(",.;:").split()) <= notation.CONDITION_WORDS


def _has_verb(tokens: Tokens) -> bool:
    return any(token.is_mark(*_VERBS) or _is_wholeness(token) for token in tokens)


def _is_wholeness(token: Token) -> bool:
    return token.kind == "word" and token.text.removeprefix("is ").removeprefix("an ") in (
        "integer",
        "even",
        "odd",
    )


def _is_remark(token: Token) -> bool:
    """Words beside a row, such as (by parts)."""
    inner = token.parts[0] if token.opens("(", "[") and len(token.parts) == 1 else token
    return inner.kind == "word" and (inner.text[0] in "([" or inner.text.startswith(("by ", "using ")))


def _joined_rows(tokens: Tokens) -> list[Token]:
    """The tokens without alignment, where a row that begins a new equation follows a comma."""
    found: list[Token] = []
    for row in between(tokens, r"\\"):
        row = [_unaligned(token) for token in row if not token.is_mark("&") and not _is_remark(token)]
        while row and row[0].is_mark(r"\quad"):
            del row[0]
        is_continued = bool(found and row) and (
            found[-1].is_mark(*_CONTINUING) or row[0].is_mark(*_CONTINUING)
        )
        if is_continued:
            while found[-1].is_mark(r"\quad", ","):
                found.pop()
            if found[-1].is_mark("*", "=") and row[0].text == found[-1].text:
                found.pop()  # some repeat the sign on both rows
        elif found and _has_verb(row) and _has_verb(found):
            found.append(Token("mark", ";"))
        found += row
    return found


def _unaligned(token: Token) -> Token:
    """A bracket that spans rows, on one row."""
    if token.kind != "bracket":
        return token
    return token._replace(
        parts=tuple(_unaligned(x) for x in token.parts if not x.is_mark("&", r"\\", r"\quad"))
    )


def _clauses(tokens: Tokens) -> Iterator[tuple[list[Token], bool]]:
    """Each clause, and whether a word such as "for" has come before it. A list of names stays together."""
    is_condition, held = False, list[Token]()
    run: list[Token] = []
    tokens = [*_joined_rows(tokens), Token("mark", ";")]
    for at, token in enumerate(tokens):
        is_gap = token.is_mark(r"\quad") and any(x.is_mark(*_CONTINUING) for x in tokens[at - 1 : at + 2])
        is_listed = token.is_mark(",") and _continues_list(run, tokens[at + 1 :])
        if is_listed or not (token.is_mark(*_PUNCTUATION) or _is_prose(token)):
            run.append(token)
        elif not is_gap or not run:
            if len(run) == 1 and run[0].opens("(", "[") and _has_verb(run[0].parts):
                yield from ((clause, True) for clause, _ in _clauses(run[0].parts))
            elif run and _has_verb(run):
                yield [*held, *run], is_condition
                held = []
            elif run:
                held += [*run, Token("mark", ",")]
            run = []
            is_condition |= token.is_mark(r"\forall") or (_is_prose(token) and token.text != "and")
    if held:
        yield held[:-1], is_condition


def _continues_list(run: Tokens, rest: Tokens) -> bool:
    """Whether a comma stands within n = 0, 1, 2, …"""
    item = split(rest, lambda token: token.is_mark(*_PUNCTUATION))[0]
    is_item = len(item) == 1 and (item[0].kind == "number" or item[0].is_mark(r"\dots"))
    return any(x.is_mark("=") for x in run) and (
        is_item or (run[-1].is_mark(r"\dots") and not _has_verb(item))
    )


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
        self.scope.quoted = {
            x.text for tree in formulas.values() for x in trees.walk(tree) if x.kind == "quoted"
        }
        self.scope.spelled = set().union(*map(free_names, formulas.values()))
        self.tokens = {}
        for text in (claim, *assumptions):
            if text not in formulas:
                with located(f"LaTeX {excerpt(text)}"):
                    self.tokens[text] = tokens_of(f"{macros}\n{text}", self.scope.spelled)
        for run in (run for tokens in self.tokens.values() for run in walk(tokens)):
            self._survey(run)

    def _survey(self, run: Tokens) -> None:
        """Note the letters that stand without an argument, and those that are transposed."""
        for at, token in enumerate(run):
            after = [*run[at + 1 : at + 3], Token("end", ""), Token("end", "")]
            if (
                token.kind == "letter"
                and not after[0].opens("(", "{")
                and not after[0].is_mark("_", "'", "^")
            ):
                self.scope.bare.add(token.text)
            if after[0].is_mark("^") and spelled(after[1].parts or after[1:2]) in (r"\top", "T"):
                self.scope.transposed |= {x.text for x in token.parts or [token] if x.kind == "letter"}

    def reading(self, is_formula: bool) -> Reading:
        claims: list[Tokens] = []
        conditions: list[tuple[str, Tokens, bool]] = []
        for text, tokens in self.tokens.items():
            with located(f"LaTeX {excerpt(text)}"):
                first, *_ = split(tokens, lambda x: x.is_mark(",", r"\quad") or _is_prose(x))
                if is_formula and text == self.claim:
                    claims.append([x for x in _joined_rows(first) if not x.is_mark(".")])
                    tokens = tokens[len(first) :]
                for clause, is_condition in _clauses(tokens):
                    if (
                        text != self.claim
                        or is_condition
                        or (claims and (is_formula or _is_condition(clause)))
                    ):
                        conditions.append((text, clause, text == self.claim or is_condition))
                    else:
                        claims.append(clause)
        conditions.sort(key=lambda each: _urgency(each[1]))
        for text, clause, may_define in conditions:
            with located(f"LaTeX {excerpt(text)}"):
                self._assume(clause, may_define)
        if self.claim not in self.tokens:
            return Reading(parsed(self.claim), self._finished(self.scope.assumptions), self.naturals)
        with located(f"LaTeX {excerpt(self.claim)}"):
            if not claims:
                raise FormulaError("it claims nothing. Give an equation or an inequality.")
            found = [self._side(claims[0])] if is_formula else list(map(self._chain, claims))
            (whole,) = self._finished([trees.conjunction(found)])
            self._check_variables(whole)
        return Reading(self._with_euler(whole), self._finished(self.scope.assumptions), self.naturals)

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
        if "gamma" in self.scope.assumed or claim.kind != "comparison" or set(claim.marks) != {"=="}:
            return claim
        if all("gamma" in free_names(side) for side in claim.parts):
            return claim
        is_parameter = any(
            "gamma" in free_names(part) for part in trees.walk(claim) if part.text in (*trees.RANGED, "pdf")
        )
        return claim if is_parameter else trees.substituted(claim, {"gamma": trees.name("EulerGamma")})

    def _assume(self, clause: Tokens, may_define: bool) -> None:
        verb = next((x for x in clause if x.is_mark(*_VERBS) or _is_wholeness(x)), None)
        if verb is None:
            raise FormulaError(f"{spelled(clause):.80} says nothing that is true or false. Leave it out.")
        at, scope = clause.index(verb), self.scope
        subjects, rest = between(clause[:at], ","), clause[at + 1 :]
        scope.is_declaring = verb.text not in notation.RELATIONS or may_define
        try:
            names = list(map(self.formula.read, subjects))
        finally:
            scope.is_declaring = False
        is_law = (
            bool(rest) and rest[-1].opens("(") and functions.is_family(rest[0]) and rest[0].kind == "word"
        )
        if verb.text == r"\sim" or (verb.text == "=" and is_law):
            scope.laws |= {name.text: functions.law(self.formula, rest) for name in names}
        elif verb.text == r"\in":
            scope.assume(condition for name in names for condition in self._member(name, rest))
        elif verb.text == r"\succ" and spelled(rest) == "0":
            for name in names:
                size = scope.shape(name)[:1] or (scope.only_size(name.text),)
                scope.assumptions = [x for x in scope.assumptions if x != call("matrix", name, *size * 2)]
                scope.assume([call("positive_definite", name, *size)])
        elif verb.kind == "word":
            template = {"even": "integer(n/2)", "odd": "integer((n + 1)/2)"}.get(
                verb.text.split()[-1], "integer(n)"
            )
            scope.assume(filled(template, n=name) for name in names)
        elif verb.text == "=" and any(x.is_mark(r"\dots") for x in rest):
            scope.assume(condition for name in names for condition in self._counted(name, rest))
        elif verb.text == "=" and may_define and len(names) == 1 and trees.is_variable(names[0]):
            self.definitions[names[0].text] = value = self.formula.read(rest)
            scope.shapes[names[0].text] = scope.shape(value)
            scope.assumed.add(names[0].text)
        else:
            scope.assume(self._compared([*subject, *clause[at:]]) for subject in subjects)

    def _compared(self, tokens: Tokens) -> SyntaxTree:
        """A comparison. One on the element a_i, for any i, is on the whole array."""
        found = []
        for at, token in enumerate(tokens):
            is_index = (
                at > 1 and tokens[at - 1].is_mark("_") and spelled(token.parts or [token]) in ("i", "j", "k")
            )
            if is_index and not any(x.is_mark(r"\sum", r"\prod") for x in tokens):
                found.pop()
            else:
                found.append(token)
        return self.formula.comparison(found)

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


def _is_condition(clause: Tokens) -> bool:
    """Whether a clause after the first is a condition of the claim, and not a further claim."""
    if any(token.is_mark(r"\in", r"\sim", r"\succ", r"\dots") or _is_wholeness(token) for token in clause):
        return True
    has_operator = any(x.is_mark(r"\int", r"\sum", r"\prod", r"\lim") for run in walk(clause) for x in run)
    return not has_operator and not any(token.is_mark("=") for token in clause)


def _urgency(clause: Tokens) -> int:
    """Sizes come first, then what needs a size, then comparisons, and last what may use them all."""
    order = (r"\in", r"\succ", "<", "<=", ">", ">=", "!=")
    return next((at for at, mark in enumerate(order) if any(x.is_mark(mark) for x in clause)), len(order))
