"""A syntax tree as a paper would set it, with its terms and factors in the order in which they were typed."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import sympy as sp

from symbcpd.proof.latex.notation import GREEK, OPEN_FUNCTIONS
from symbcpd.proof.statements.shapes import Shape, bound_shapes, is_row, shape_of
from symbcpd.report.mathematics import LATEX_MARKS, latex_text
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import RELATIONS, SYNONYMS

_LOGIC, _SUM, _PRODUCT, _FACTOR, _BASE = range(5)
_CONSTANTS = {"pi": r"\pi", "oo": r"\infty", "EulerGamma": r"\gamma_{\mathrm{E}}"}
_OPERATORS = ("exp", "log", "sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "det")
_SYMBOLS = {name: f"\\{name}" for name in _OPERATORS} | {f"a{x}": rf"\arc{x}" for x in ("sin", "cos", "tan")}
_SYMBOLS |= {"gamma": r"\Gamma", "uppergamma": r"\Gamma", "lowergamma": r"\gamma", "beta": r"\mathrm{B}"}
_SYMBOLS |= {"digamma": r"\psi", "trigamma": r"\psi'", "zeta": r"\zeta", "Phi": r"\Phi", "Max": r"\max"}
_SYMBOLS |= {
    "Min": r"\min",
    "loggamma": r"\log\Gamma",
    "trace": r"\operatorname{tr}",
    "Entropy": r"\mathrm{H}",
}
_SYMBOLS |= {"MultivariateNormal": r"\mathcal{N}"}
_OPEN = set(OPEN_FUNCTIONS.values()) - {"det"}  # a power after these may be read as their argument's
_SUBSCRIPTED = {"besseli": "I", "besselj": "J", "besselk": "K", "expint": "E", "polylog": r"\mathrm{Li}"}
_TEMPLATES = {
    ("sqrt", 1): r"\sqrt{#0}",
    ("Abs", 1): r"\left|#0\right|",
    ("floor", 1): r"\left\lfloor #0\right\rfloor",
    ("ceiling", 1): r"\left\lceil #0\right\rceil",
    ("Interval", 2): r"\left[#0, #1\right]",
    ("binomial", 2): r"\binom{#0}{#1}",
    ("harmonic", 1): "H_{#0}",
    ("eye", 1): "I_{#0}",
    ("ones", 1): r"\mathbf{1}_{#0}",
    ("zeros", 1): r"\mathbf{0}",
    ("Reals", 1): r"\mathbb{R}^{#0}",
    ("Simplex", 1): r"\Delta_{#0}",
    ("integer", 1): r"#0 \in \mathbb{Z}",
    ("vector", 2): r"#0 \in \mathbb{R}^{#1}",
    ("matrix", 3): r"#0 \in \mathbb{R}^{#1 \times #2}",
    ("positive_definite", 2): r"#0 \in \mathbb{S}^{#1}_{++}",
    ("positive_semidefinite", 2): r"#0 \in \mathbb{S}^{#1}_{+}",
    ("symmetric", 2): r"#0 \in \mathbb{S}^{#1}",
    ("KL", 2): r"\mathrm{KL}\left(#0 \,\Vert\, #1\right)",
    ("Expectation", 3): r"\mathbb{E}_{#1 \sim #2}\left[#0\right]",
    ("Subs", 3): r"\left. #0 \right|_{#1 = #2}",
}
_ACCENTS = ("hat", "bar", "tilde", "check", "dot")
_TALL = re.compile(r"\\(frac|int|sum|prod|binom|begin|left)")


class Written(sp.Atom):
    """A tree as a piece of a document: in the formula language for text, and typeset elsewhere."""

    tree: SyntaxTree
    shapes: Mapping[str, Shape]

    def __new__(cls, tree: SyntaxTree, shapes: Mapping[str, Shape] | None = None) -> "Written":
        found = super().__new__(cls)
        found.tree, found.shapes = tree, dict(shapes or {})
        return found

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.tree, tuple(self.shapes.items())

    def _sympystr(self, printer: Any) -> str:
        return trees.text_of(self.tree)

    def _latex(self, printer: Any) -> str:
        return typeset(self.tree, self.shapes)


def typeset(tree: SyntaxTree, shapes: Mapping[str, Shape] | None = None) -> str:
    r"""The tree in LaTeX.

    >>> print(typeset(trees.filled("Integral(exp(-x^2/(2*sigma_1^2)), (x, 0, oo))")))
    \int_{0}^{\infty} \exp\left(-\frac{x^{2}}{2 \sigma_{1}^{2}}\right) \, \mathrm{d}x
    """
    return _Typesetter(shapes or {}).set(tree)


def _name(text: str) -> str:
    head, *rest = re.sub(r"^([A-Za-z]+)(\d+)$", r"\1_\2", text).split("_")
    if not all(part.isascii() and part.isalnum() for part in (head, *rest)):
        return latex_text(text)

    def letter(word: str) -> str:
        return (
            f"\\{word}"
            if word in GREEK
            else word
            if len(word) == 1 or word.isdigit()
            else rf"\mathrm{{{word}}}"
        )

    found = r"\mathrm{pi}" if text == "pi" else letter(head)
    if rest and rest[0] in _ACCENTS:
        found = f"\\{rest.pop(0)}{{{found}}}"
    return f"{found}_{{{','.join(map(letter, rest))}}}" if rest else found


def _bracketed(text: str) -> str:
    return rf"\left({text}\right)" if _TALL.search(text) else f"({text})"


def _is_open(tree: SyntaxTree) -> bool:
    """Whether it would take in a factor that followed it."""
    return tree.kind == "call" and tree.text in ("Sum", "Product", "Limit", "Derivative")


class _Typesetter:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes

    def set(self, tree: SyntaxTree, least: int = _LOGIC) -> str:
        text, level = self._set(tree)
        return text if level >= least else _bracketed(text)

    def _set(self, tree: SyntaxTree) -> tuple[str, int]:
        kind, text, parts, marks = tree
        if kind == "number":
            digits, _, power = text.lower().replace("_", "").partition("e")
            return (rf"{digits} \times 10^{{{int(power)}}}", _PRODUCT) if power else (digits, _BASE)
        if kind in ("name", "quoted"):
            return _CONSTANTS[text] if kind == "name" and text in _CONSTANTS else _name(text), _BASE
        if kind in ("sum", "comparison"):
            least = _PRODUCT if kind == "sum" else _SUM
            later = (
                f" {LATEX_MARKS[mark]} {self.set(part, least)}"
                for mark, part in zip(marks, parts[1:], strict=True)
            )
            return self.set(parts[0], _SUM) + "".join(later), least - 1
        if kind in ("and", "or"):
            texts = (self.set(part, _SUM if part.kind in ("and", "or") else _LOGIC) for part in parts)
            return rf" \text{{ {kind} }} ".join(texts), _LOGIC
        if kind in ("negative", "not"):
            return ("-" if kind == "negative" else r"\neg ") + self.set(parts[0], _PRODUCT), _SUM
        if kind == "product":
            return self._product(tree)
        if kind == "power":
            return self._raised(parts[0], self._small(parts[1])), _FACTOR
        if kind == "transpose":
            return self._raised(parts[0], r"\top"), _FACTOR
        if kind == "index":
            base = self.set(parts[0], _BASE)
            return (
                f"{f'{{{base}}}' if '_' in base else base}_{{{','.join(map(self._small, parts[1:]))}}}",
                _BASE,
            )
        if kind == "list":
            rows = (" & ".join(map(self.set, row.parts if row.kind == "list" else [row])) for row in parts)
            return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}", _BASE
        if kind == "keyword":
            return f"{_name(text)} = {self.set(parts[0])}", _LOGIC
        return self._call(tree) if kind == "call" else (latex_text(text), _BASE)

    def _small(self, tree: SyntaxTree) -> str:
        """A script, in which a plain fraction takes a slash."""
        if tree.marks == ("/",) and not _TALL.search(top := self.set(tree.parts[0], _SUM)):
            bottom, is_sum = self.set(tree.parts[1], _FACTOR), tree.parts[0].kind == "sum"
            return self.set(tree) if _TALL.search(bottom) else f"{f'({top})' if is_sum else top}/{bottom}"
        return self.set(tree)

    def _raised(self, base: SyntaxTree, exponent: str) -> str:
        if (
            base.kind == "call"
            and base.text in _OPERATORS[1:-1]
            and exponent.isdigit()
            and len(base.parts) == 1
        ):
            return f"\\{base.text}^{{{exponent}}}{_bracketed(self.set(base.parts[0]))}"
        return f"{self.set(base, _BASE)}^{{{exponent}}}"

    def _product(self, tree: SyntaxTree) -> tuple[str, int]:
        first, *others = tree.parts
        cut = next((at for at, pair in enumerate(pairwise(tree.marks), 2) if pair == ("/", "*")), 0)
        if cut and "/" not in tree.marks[cut:] and "@" not in tree.marks:  # a/b*c keeps c beside the fraction
            text, level = self._product(SyntaxTree("product", "", tree.parts[:cut], tree.marks[: cut - 1]))
            return self._row(list(tree.parts[cut:]), after=text), level
        sign, first = ("-", first.parts[0]) if first.kind == "negative" else ("", first)
        top, below, whole = [first], list[SyntaxTree](), first
        for mark, part in zip(tree.marks, others, strict=True):
            if mark == "/":
                below += part.parts if set(part.marks) == {"*"} else [part]
                continue
            is_column = len(shape_of(whole, self.shapes)) == 1 and not is_row(whole, self.shapes)
            if mark == "@" and is_column and not is_row(part, self.shapes):
                top = [whole := SyntaxTree("transpose", "", (whole,))]
            if mark == "*" and shape_of(whole, self.shapes) and shape_of(part, self.shapes):
                top.append(SyntaxTree("mark", r"\odot"))
            top.append(part)
            whole = trees.joined(whole, mark, part)
        if not below:
            return sign + self._row(top), _SUM if sign else _PRODUCT
        # What is large or an array follows the fraction of the rest.
        is_ratio = any(trees.bound_by(inner) for part in below for inner in trees.walk(part))
        at = next((at for at, part in enumerate(top) if self._stands_apart(part) and not is_ratio), len(top))
        fraction = rf"\frac{{{self._row(top[:at], is_alone=True) or 1}}}{{{self._row(below, is_alone=True)}}}"
        return f"{sign}{fraction} {self._row(top[at:])}".strip(), _SUM if sign else _PRODUCT

    def _stands_apart(self, part: SyntaxTree) -> bool:
        is_tall = part.text in ("exp", *trees.RANGED) or part.kind in ("sum", "power")
        return bool(shape_of(part, self.shapes)) or (is_tall and bool(_TALL.search(self.set(part))))

    def _row(self, factors: list[SyntaxTree], *, is_alone: bool = False, after: str = "") -> str:
        if is_alone and len(factors) == 1:
            return self.set(factors[0])
        found = after
        for at, part in enumerate(factors):
            is_last = at == len(factors) - 1
            least = _BASE if _is_open(part) and not is_last else _PRODUCT
            text = part.text if part.kind == "mark" else self.set(part, least)
            follows_integral = at > 0 and factors[at - 1].text == "Integral" and part.text != "Integral"
            is_joined = (
                follows_integral or text[0].isdigit() or (text.startswith(r"\frac") and found[-1:].isdigit())
            )
            found += (
                r" \cdot " if is_joined else r" \, " if "call" in (part.kind, factors[at - 1].kind) else " "
            ) * bool(found) + text
        return found

    def _call(self, tree: SyntaxTree) -> tuple[str, int]:
        name, parts = SYNONYMS.get(tree.text, tree.text), tree.parts
        if name in RELATIONS:
            return self._set(SyntaxTree("comparison", "", parts, (RELATIONS[name],)))
        if name in ("And", "Or", "Not"):
            return self._set(SyntaxTree(name.lower(), "", parts))
        if name == "Normal" and len(parts) == 2 and "keyword" not in (parts[0].kind, parts[1].kind):
            return rf"\mathcal{{N}}{_bracketed(self._arguments(tree))}", _BASE
        inner = _Typesetter({**self.shapes, **bound_shapes(tree, self.shapes)})
        if name in (*trees.RANGED, "Limit", "Derivative"):
            return inner._operator(tree), _PRODUCT
        if name == "Piecewise":
            conditions = (
                r"\text{otherwise}" if x.parts[1].text == "True" else self.set(x.parts[1]) for x in parts
            )
            rows = (
                f"{self.set(pair.parts[0])} & {text}" for pair, text in zip(parts, conditions, strict=True)
            )
            return r"\begin{cases}" + r" \\ ".join(rows) + r"\end{cases}", _SUM
        if name in ("inv", "factorial"):
            return self._raised(parts[0], "-1") if name == "inv" else self.set(parts[0], _BASE) + "!", _FACTOR
        if name == "outer":
            return self._row([parts[0], SyntaxTree("transpose", "", parts[1:])]), _PRODUCT
        texts = list(map(inner.set, parts))
        if template := _TEMPLATES.get((name, len(parts))):
            level = _FACTOR if name in ("sqrt", "Expectation", "Subs") else _BASE
            return re.sub(r"#(\d)", lambda found: texts[int(found[1])], template), level
        if name == "exp" and len(power := self._small(parts[0])) < 24 and not _TALL.search(power):
            return ("e", _BASE) if power == "1" else (f"e^{{{power}}}", _FACTOR)
        if name == "pdf" and len(parts) == 2 and parts[0].kind == "call":
            head = self.set(parts[0]).partition("(")[0].removesuffix(r"\left")
            return head + _bracketed(rf"{texts[1]} \mid {self._arguments(parts[0])}"), _FACTOR
        head = self._head(name)
        if name == "hyper":
            groups = [", ".join(map(self.set, x.parts if x.kind == "list" else [x])) for x in parts]
            head, texts = f"{{}}_{{{len(parts[0].parts)}}}F_{{{len(parts[1].parts)}}}", ["; ".join(groups)]
        elif name in (*_SUBSCRIPTED, "polygamma") or (name == "log" and len(parts) == 2):
            order, texts = (texts[1], texts[:1]) if name == "log" else (texts[0], texts[1:])
            head = f"{_SUBSCRIPTED.get(name, head)}_{{{order}}}"
            head = (
                {"0": r"\psi", "1": r"\psi'"}.get(order, rf"\psi^{{({order})}}")
                if name == "polygamma"
                else head
            )
        return head + _bracketed(", ".join(texts)), _FACTOR if name in _OPEN else _BASE

    def _arguments(self, law: SyntaxTree) -> str:
        """A distribution's arguments. The script N takes a variance."""
        texts = list(map(self.set, law.parts))
        if law.text == "Normal" and len(texts) == 2 and all(x.kind != "keyword" for x in law.parts):
            sd = law.parts[1]
            texts[1] = (
                self.set(sd.parts[0])
                if sd.text == "sqrt"
                else "1"
                if sd.text == "1"
                else self._raised(sd, "2")
            )
        return ", ".join(texts)

    def _head(self, name: str) -> str:
        is_word = name.isascii() and name.isalnum()
        return _SYMBOLS.get(name) or (rf"\operatorname{{{name}}}" if is_word else _name(name))

    def _operator(self, tree: SyntaxTree) -> str:
        body = self.set(tree.parts[0], _SUM if tree.parts[0].kind != "sum" else _PRODUCT)
        if tree.text == "Limit":
            _, x, place, side = trees.limit_parts(tree)
            sign = "" if side == "+-" or "oo" in trees.text_of(place) else f"^{{{side}}}"
            return rf"\lim_{{{self.set(x)} \to {self.set(place, _BASE if sign else _SUM)}{sign}}} {body}"
        if tree.text == "Derivative":
            variables = trees.derivative_parts(tree)[1]
            orders = {}
            for x in variables:
                orders[x] = f"^{{{variables.count(x)}}}" * (variables.count(x) > 1)
            below = " ".join(rf"\partial {self.set(x)}{order}" for x, order in orders.items())
            above = r"\partial" + f"^{{{len(variables)}}}" * (len(variables) > 1)
            return rf"\frac{{{above}}}{{{below}}} {self.set(tree.parts[0], _FACTOR)}"
        for variable, *ends in (map(self._small, span.parts) for span in tree.parts[1:]):
            if tree.text == "Integral":
                limits = "^".join(f"{{{end}}}" for end in ends)
                body = rf"\int_{limits} {body} \, \mathrm{{d}}{variable}"
            else:
                sign = r"\sum" if tree.text == "Sum" else r"\prod"
                body = _bracketed(body) if body[0] == "-" else body
                body = f"{sign}_{{{variable}={ends[0]}}}^{{{ends[-1]}}} {body}"
        return body
