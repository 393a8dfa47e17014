"""One side of an equation: sums of terms, whose factors stand side by side."""

import re
from typing import NamedTuple

from symbcpd.errors import FormulaError
from symbcpd.proof.latex import functions, matrices, names, notation, operators
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, joined, negated, text_of

_END = Token("end", "")
_BARS = ("|", r"\|")
_OPENING_MARKS = (r"\frac", r"\sqrt", r"\binom", r"\infty", r"\partial", r"\prescript", *operators.OPERATORS)


class Scripts(NamedTuple):
    below: Tokens | None = None
    above: Tokens | None = None
    primes: int = 0


class Formula:
    """Reads a run of tokens from left to right."""

    def __init__(self, tokens: Tokens, scope: Scope) -> None:
        self.tokens, self.scope = list(tokens), scope
        self.at = 0
        self.open_bars: list[str] = []

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else _END

    def take(self) -> Token:
        self.at += 1
        return self.peek(-1)

    def since(self, start: int) -> str:
        return spelled(self.tokens[start : self.at])

    def unexpected(self, wanted: str) -> FormulaError:
        token, before = self.peek(), spelled(self.tokens[: self.at])[-40:]
        place = f" after {before}" if before else ""
        if token is _END:
            return FormulaError(f"{wanted} is missing{place}. Complete the formula.")
        if token.text in notation.NOT_CLAIMS:
            return FormulaError(f"{token.text} is not read. {notation.NOT_CLAIMS[token.text]}")
        if token.kind == "mark" and re.fullmatch(r"\\[A-Za-z]+", token.text):
            fix = r"If it is a macro of yours, put its \newcommand first."
            return FormulaError(f"the command {token.text:.40} is not read{place}. {fix}")
        return FormulaError(f"{spelled([token]):.40} stands{place}, where {wanted} belongs. Correct it.")

    def inner(self, tokens: Tokens) -> "Formula":
        return Formula(tokens, self.scope)

    def read(self, tokens: Tokens) -> SyntaxTree:
        """The whole of another run of tokens, as a formula."""
        for mark, template in ((r"\over", "a/b"), (r"\choose", "binomial(a, b)")):
            if len(halves := between(tokens, mark)) == 2:
                return filled(template, a=self.read(halves[0]), b=self.read(halves[1]))
        found = (formula := self.inner(tokens)).sum()
        if formula.peek() is not _END:
            raise formula.unexpected("an operator")
        return found

    def bound_name(self, tokens: Tokens) -> SyntaxTree:
        """The variable that an operator binds."""
        with self.scope.binding({tokens[0].text if tokens else "": ()}):
            found = self.read([token._replace(is_bold=False) for token in tokens])
        if not trees.is_variable(found):
            raise FormulaError(f"{spelled(tokens):.40} is no variable. Give a name, such as x.")
        return found

    def comparison(self, tokens: Tokens) -> SyntaxTree:
        """A chain of sides with relations between them."""
        marks = tuple(
            notation.RELATIONS[token.text] for token in tokens if token.is_mark(*notation.RELATIONS)
        )
        sides = matrices.alike(list(map(self.read, between(tokens, *notation.RELATIONS))), self.scope)
        if not marks:
            raise FormulaError(
                f"{spelled(tokens):.80} says nothing that is true or false. Compare two sides."
            )
        squares = (x for x in sides if len(size := self.scope.shape(x)) == 2 and size[0] == size[1])
        if set(marks) - {"==", "!="} and (square := next(squares, None)):
            fix = r"Write \succ 0, or compare the elements."
            raise ambiguous(f"an inequality on {text_of(square)}", "definiteness", "one on each element", fix)
        return SyntaxTree("comparison", "", tuple(matrices.column(x, self.scope) for x in sides), marks)

    def argument(self) -> Tokens:
        """What a command or a script applies to: a group, or one character."""
        if (token := self.peek()) is _END:
            raise self.unexpected("an argument")
        if token.kind == "number" and len(token.text) > 1:
            self.tokens[self.at : self.at + 1] = [Token("number", x) for x in (token.text[0], token.text[1:])]
        start, token = self.at, self.take()
        for _ in range({r"\frac": 2, r"\sqrt": 1}.get(token.text, 0)):
            self.argument()
        return token.parts if token.opens("{") else self.tokens[start : self.at]

    def scripts(self) -> Scripts:
        found = Scripts()
        while self.peek().is_mark("_", "^", "'"):
            if (mark := self.take().text) == "'":
                found = found._replace(primes=found.primes + 1)
                continue
            side, digits = "below" if mark == "_" else "above", self.peek().text
            is_long = self.peek().kind == "number" and len(digits) > 1
            if is_long and not any(token.is_mark(*operators.OPERATORS) for token in self.tokens[: self.at]):
                readings = f"{mark}{{{digits}}}", f"{mark}{{{digits[0]}}} {digits[1:]}"
                raise ambiguous(mark + digits, *readings, "Add braces.")
            if getattr(found, side) is not None:
                raise FormulaError(f"{self.since(0)[-40:]} has two {mark} in a row. Add braces.")
            script = self.argument()
            if script and all(token.is_mark("'") for token in script):
                found = found._replace(primes=found.primes + len(script))
            else:
                found = Scripts(**found._asdict() | {side: script})  # type: ignore[arg-type]
        return found

    def sum(self) -> SyntaxTree:
        terms, marks = [self.signed()], []
        while self.peek().is_mark("+", "-"):
            marks.append(self.take().text)
            terms.append(self.signed())
        operators.check_reach(terms, marks, self.scope)
        return matrices.added(terms, marks, self.scope) if marks else terms[0]

    def signed(self) -> SyntaxTree:
        is_negative = False
        while self.peek().is_mark("+", "-"):
            is_negative ^= self.take().text == "-"
        term = self.term()
        if is_negative and matrices.is_row(term, self.scope):
            return matrices.transposed(negated(term.parts[0]), self.scope)
        return negated(term) if is_negative else term

    def sees_factor(self) -> bool:
        token = self.peek()
        if token.is_mark(*_BARS):
            is_closing = token.text in self.open_bars[-1:]
            return not is_closing and any(x.is_mark(token.text) for x in self.tokens[self.at + 1 :])
        return token.kind not in ("mark", "end") or token.is_mark(*_OPENING_MARKS)

    def term(self, *, stops_at_operator: bool = False, stops_at_bar: bool = False) -> SyntaxTree:
        """Factors, as far as the next + or -."""
        start, factors = self.at, [self.factor()]
        while not (stops_at_operator and operators.is_next(self)):
            if self.sees_factor():
                if self.peek().kind == "number" == self.peek(-1).kind and not self.peek(-2).is_mark("^", "_"):
                    raise self.unexpected("an operator")
                factors.append(self.factor())
            elif self.peek().is_mark("*", "/", r"\odot"):
                factors = self._operation(factors, start)
            else:
                break
        whole = matrices.product(factors, self.scope)
        if (
            self.peek().is_mark("|")
            and self.peek(1).is_mark("_", "^")
            and not (self.open_bars or stops_at_bar)
        ):
            self.take()
            return operators.evaluated(self, whole, self.scripts())
        return whole

    def _operation(self, factors: list[SyntaxTree], start: int) -> list[SyntaxTree]:
        mark, spelling = self.peek().text, self.take().closing
        right = negated(self.factor()) if self.peek().is_mark("-") and self.take() else self.factor()
        left, shape = matrices.product(factors, self.scope), self.scope.shape
        if mark == r"\odot":
            is_followed = self.sees_factor() and shape(self.inner(self.tokens[self.at :]).factor())
            if is_followed or sum(bool(shape(factor)) for factor in factors) > 1:
                orders = "the matrix product first", "the elementwise product first"
                raise ambiguous(r"\odot beside a matrix product", *orders, "Add brackets.")
            return [*factors[:-1], joined(matrices.column(factors[-1], self.scope), "*", right)]
        if mark == "*":
            are_columns = all(
                len(shape(x)) == 1 and not matrices.is_row(x, self.scope) for x in (left, right)
            )
            if are_columns and spelling:
                raise ambiguous(
                    r"\times between vectors", "a cross product", "a dot product", r"Write ^\top."
                )
            return [matrices.transposed(left, self.scope), right] if are_columns else [*factors, right]
        if self.sees_factor() and not self.peek().is_mark(*operators.OPERATORS):
            rest = self.term()
            readings = joined(left, "/", joined(right, "*", rest)), filled("(a/b)*c", a=left, b=right, c=rest)
            raise ambiguous(self.since(start), *readings, r"Add brackets, or write \frac.")
        return [self.quotient(left, right)]

    def quotient(self, top: SyntaxTree, bottom: SyntaxTree) -> SyntaxTree:
        if self.scope.shape(bottom):
            raise FormulaError(f"it divides by the array {text_of(bottom):.80}. Multiply by its inverse.")
        whole = joined(matrices.column(top, self.scope), "/", bottom)
        return matrices.transposed(whole, self.scope) if matrices.is_row(top, self.scope) else whole

    def factor(self) -> SyntaxTree:
        start, found = self.at, self._atom()
        while self.peek().is_mark("!", "^", "_", "'"):
            if not self.peek().is_mark("!"):
                found = self._scripted(found, self.scripts(), start)
            elif self.take() and self.peek().is_mark("!") and self.take():
                found = functions.double_factorial(found)
            else:
                found = call("factorial", found)
        return found

    def _scripted(self, base: SyntaxTree, scripts: Scripts, start: int) -> SyntaxTree:
        if scripts.below is not None:
            if self.scope.shape(base):
                return names.raised_element(self, base, scripts)
            if scripts.above is not None and self.tokens[start].opens("[", "("):
                return operators.evaluated(self, base, scripts)
            fix = r"Write it with \Gamma, or declare its arrays."
            raise ambiguous(self.since(start), "a rising factorial", "a falling one", fix)
        for _ in range(scripts.primes):
            base = matrices.transposed(base, self.scope)
        return self.raised(base, scripts.above)

    def raised(self, base: SyntaxTree, above: Tokens | None) -> SyntaxTree:
        if above is None:
            return base
        is_array, written = bool(self.scope.shape(base)), spelled(above)
        if written == r"\top" or (is_array and written == "T"):
            return matrices.transposed(base, self.scope)
        if is_array and written in (r"-\top", "-T"):
            return matrices.transposed(call("inv", base), self.scope)
        exponent = self.read(above)
        if len(above) == 1 and above[0].opens("(") and len(above[0].parts) == 1:
            fix = "Drop the brackets from a power, and put a label in a subscript."
            raise ambiguous(f"the superscript {written}", "a power", "a label", fix)
        if is_array:
            return matrices.power(base, exponent, self.scope)
        if written == "T" and not self.scope.is_variable("T") and "T" not in self.scope.standing:
            letters = trees.free_names(base)
            if any(x[0].isupper() for x in letters) or (letters and self.sees_factor()):
                fix = "Declare its arrays, as in matrix(A, k, n), or assume something of T."
                raise ambiguous(f"the T on {text_of(base)}", "a transpose", "a power", fix)
        if base == names.EULER:
            return functions.applied("exp", exponent, self.scope)
        if self.scope.shape(exponent):
            return functions.applied("exp", filled("x*log(b)", x=exponent, b=base), self.scope)
        is_norm = base[:2] == ("call", "sqrt") and any(
            base.parts[0] == joined(x, "@", x) for x in base.parts[0].parts[-1:]
        )
        return base.parts[0] if is_norm and written == "2" else SyntaxTree("power", "", (base, exponent))

    def _atom(self) -> SyntaxTree:
        token = self.peek()
        if (found := functions.call_at(self)) is not None:
            return found
        if token.kind == "number":
            return self._number()
        if token.kind in ("letter", "word"):
            return names.variable(self)
        if token.kind == "bracket":
            return self._bracket(self.take())
        if token.kind == "table":
            return self._table(self.take())
        if token.is_mark(*_BARS):
            self.open_bars.append(self.take().text)
            inner = self.sum()
            if not self.peek().is_mark(self.open_bars.pop()):
                raise self.unexpected(f"a closing {token.text}")
            return self._barred(self.take().text, inner)
        if not token.is_mark(*_OPENING_MARKS):
            raise self.unexpected("a number, a name or a bracket")
        if (found := operators.operator_at(self)) is not None:
            return found
        if self.take().text == r"\infty":
            return trees.name("oo")
        if token.text == r"\sqrt":
            order = self.read(self.take().parts) if self.peek().opens("[") else None
            return functions.root(self.read(self.argument()), order, self.scope)
        top, bottom = self.read(self.argument()), self.read(self.argument())
        return self.quotient(top, bottom) if token.text == r"\frac" else call("binomial", top, bottom)

    def _number(self) -> SyntaxTree:
        start, token = self.at, self.take()
        if token.is_bold and token.text == "1":
            below = self.argument() if self.peek().is_mark("_") and self.take() else None
            return call("ones", self.read(below) if below else self.scope.only_size("a bold 1"))
        found = SyntaxTree("number", token.text)
        if self.peek().is_mark(r"\frac"):
            ahead = self.inner(self.tokens[self.at + 1 :])
            if all((part := spelled(ahead.argument())).isdigit() and part for _ in range(2)):
                fraction = self._atom()
                readings = joined(found, "+", fraction), joined(found, "*", fraction)
                raise ambiguous(self.since(start), *readings, r"Write + or \cdot.")
        return found

    def _barred(self, bar: str, inner: SyntaxTree) -> SyntaxTree:
        if bar == "|":
            return matrices.barred(inner, self.scope)
        kind, above, _ = self.scripts()
        return self.raised(matrices.norm(inner, self.scope, spelled(kind or ())), above)

    def _bracket(self, token: Token) -> SyntaxTree:
        if token.text == "." and token.closing == "|":
            return operators.evaluated(self, self.read(token.parts), self.scripts())
        if len(token.parts) == 1 and token.parts[0].kind == "table" and "cases" not in token.parts[0].text:
            style = {"|": "vmatrix", r"\{": "cases"}.get(token.text, "pmatrix")
            return self._table(token.parts[0]._replace(text=style))
        if token.closing != (notation.BRACKETS | {bar: bar for bar in _BARS}).get(token.text):
            raise FormulaError(f"{token.text} is closed by {token.closing}. Pair the brackets.")
        if token.text == r"\langle":
            if len(pair := between(token.parts, ",")) != 2:
                raise ambiguous(spelled([token]), "an expectation", "a bracket", r"Write \mathbb{E} or ( ).")
            left, right = map(self.read, pair)
            return matrices.product([matrices.transposed(left, self.scope), right], self.scope)
        inner = self.read(token.parts)
        if token.text in _BARS:
            return self._barred(token.text, inner)
        rounding = {r"\lfloor": "floor", r"\lceil": "ceiling"}.get(token.text)
        return call(rounding, inner) if rounding else inner

    def _table(self, table: Token) -> SyntaxTree:
        rows = [between(row, "&") for row in between(table.parts, r"\\") if row]
        if "cases" in table.text:
            return call("Piecewise", *(self._case(*row) for row in rows))
        cells = [list(map(self.read, row)) for row in rows]
        if all(len(row) == 1 for row in cells) or len(cells) == 1:
            vector = trees.listing(*(cell for row in cells for cell in row))
            return vector if len(cells) > 1 else matrices.transposed(vector, self.scope)
        matrix = trees.listing(*(trees.listing(*row) for row in cells))
        return call("det", matrix) if table.text == "vmatrix" else matrix

    def _case(self, value: Tokens, *cells: Tokens) -> SyntaxTree:
        condition = [x for cell in cells for x in cell if not x.is_mark(",", ".", ";", r"\quad")]
        words = {word for x in condition if x.kind == "word" for word in x.text.strip(".").split()}
        found = self.read(value[:-1] if value and value[-1].is_mark(",", ";") else value)
        if words & {"otherwise", "else", "elsewhere"}:
            return trees.listing(found, trees.name("True"))
        return trees.listing(
            found, self.comparison([x for x in condition if x.text not in ("if", "for", "when")])
        )
