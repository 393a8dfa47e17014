"""For the paper's five examples: its widths and printed values, beside those that are derived."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.divergence.result import decimal_text
from symbcpd.errors import Error
from symbcpd.network.graph import Network
from symbcpd.report import document as doc
from symbcpd.report.mathematics import number
from symbcpd.symbolic.balls import evaluate
from symbcpd.ucpd.construction import Ucpd, unify
from symbcpd.ucpd.leak.divergence import divergence
from symbcpd.ucpd.leak.largest_error import largest_error

_DIGITS = 6
_THIN = "sqrt(0.001)"


class Printed(NamedTuple):
    """What Delavarian, Naghibzadeh and Emadi print for one node."""

    node: str
    width: str
    constant: str  # 2.5 in c = 2.5 σ p, or α in c = α √|Σ| p
    divergences: tuple[tuple[str, Mapping[str, Any]], ...]  # of Table III, each with where ours is taken
    values: tuple[str, ...] = ()  # of the UCPD at the states, in Tables I and II


PRINTED = {
    "paper-1": (Printed("X", "0.001", "2.5", (("2.3938e-10", {}),), ("0.3", "0.7")),),
    "paper-2": (
        Printed(
            "V",
            "0.1",
            "0.063",
            (("1.36181e-09, for the whole table", {"U": 1}), ("the same", {"U": 2})),
            ("0.5", "0.5", "0.3", "0.7"),
        ),
    ),
    "paper-3": (Printed("X", "0.001", "2.5", (("2.3951e-17 and 3.3742e-16", {"Y": 1}),)),),
    "paper-4": (Printed("Y", _THIN, "0.079", (("7.6719e-16", {"X": 1}), ("9.6338e-16", {"X": 2}))),),
    "paper-5": tuple(
        Printed(node, _THIN, "0.079", ((first, {"Y": 2, "U": 1}), (second, {"Y": 2, "U": 2})))
        for node, first, second in (
            ("Z", "5.8312e-16", "6.9374e-16"),
            ("Z_nonlinear", "6.2440e-17", "2.9825e-17"),
        )
    ),
}


class Comparison(NamedTuple):
    """One quantity: as printed, as derived at the paper's width, and as derived at the report's."""

    quantity: str
    printed: str
    at_their_width: str
    at_our_width: str


def comparisons(printed: Printed, ours: Ucpd) -> list[Comparison]:
    """The derived values use the derived factor and the scale "peak", as the paper means to."""
    ours = ours.with_width(dict(zip((axis.label for axis in ours.axes), ours.widths, strict=True)))
    both, is_alpha = (ours.with_width(printed.width), ours), printed.constant != "2.5"

    def line(quantity: str, text: str, figure: Any) -> Comparison:
        return Comparison(quantity, text, *(_or_blank(figure, each) for each in both))

    found = [
        Comparison("Width", printed.width, printed.width, _width(ours, both[0], printed)),
        line("α" if is_alpha else "c / width", printed.constant, lambda u: _rounded(u.alpha)),
        line("c, which follows", _rounded(_their_factor(printed, both[0])), lambda u: _rounded(u.factor)),
    ]
    if printed.values:
        for (states, _), text in zip(ours.terms(), printed.values, strict=True):
            point = {axis.symbol: axis.coordinates[at] for axis, at in zip(ours.axes, states, strict=True)}
            place = ", ".join(f"{symbol} = {value}" for symbol, value in point.items())
            found.append(line(f"UCPD at {place}", text, lambda u, at=point: _rounded(u.expr.xreplace(at))))
    found.append(line("Largest error", "", lambda u: largest_error(u, digits=_DIGITS).text(_DIGITS)))
    for text, given in printed.divergences:
        place = " at " * bool(given) + ", ".join(f"{name} = {value}" for name, value in given.items())
        found.append(line(f"KL{place}", text, lambda u, at=given: divergence(u, at, digits=_DIGITS).text))
    return found


def _width(ours: Ucpd, theirs: Ucpd, printed: Printed) -> str:
    return (
        printed.width if ours.widths == theirs.widths else ", ".join(map(number, dict.fromkeys(ours.widths)))
    )


def _their_factor(printed: Printed, theirs: Ucpd) -> sp.Expr:
    return sp.Rational(printed.constant) * sp.Mul(*theirs.widths)


def _rounded(constant: Any) -> str:
    return decimal_text(evaluate(constant, _DIGITS), _DIGITS) if constant.is_number else ""


def _or_blank(figure: Any, ucpd: Ucpd) -> str:
    try:
        return str(figure(ucpd))
    except Error:  # a symbol stands for the width
        return ""


def paper_blocks(
    network: Network, compared: Sequence[tuple[Printed, list[Comparison]]]
) -> Iterator[doc.Block]:
    """A table for each node, and what the differences come from."""
    yield from (_table(*pair) for pair in compared)
    yield _note(network, compared[0][0])


def _table(printed: Printed, found: list[Comparison]) -> doc.Block:
    is_same = all(each.at_their_width == each.at_our_width for each in found)
    header = [doc.Code(printed.node), "Printed", "Ours at that width", "Ours at this report's width"]
    return doc.DocumentTable(header[: 4 - is_same], [each[: 4 - is_same] for each in found])


def _note(network: Network, printed: Printed) -> doc.Block:
    theirs = unify(network, printed.node, printed.width)
    ratio = _rounded(_their_factor(printed, theirs) / theirs.factor)
    cause = "2.5 stands for √(2π)" if printed.constant == "2.5" else "The printed α is the whole factor c"
    return doc.Paragraph(
        "The example is from Delavarian, Naghibzadeh and Emadi (IEEE, 2012). "
        f"{cause}: taken as printed, the UCPD is {ratio} times the CPD. The printed divergences are of the "
        "size of the rounding in their own computation, and far above the method's."
    )
