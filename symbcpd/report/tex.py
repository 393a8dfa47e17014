"""A document as LaTeX that pdflatex compiles, with its pictures in TikZ and pgfplots."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np
import sympy as sp
from sympy.printing.latex import greek_letters_set

from symbcpd.report import document as doc
from symbcpd.report.diagrams import label_place
from symbcpd.report.mathematics import latex, latex_line
from symbcpd.report.terminal import text as as_plain

_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,amsmath,amssymb,graphicx,pgfplots}
\usepackage[a4paper,margin=2cm]{geometry}
\pgfplotsset{compat=1.16}
\setlength{\parindent}{0pt}\setlength{\parskip}{5pt}\setcounter{secnumdepth}{0}\raggedright
\providecommand{\lt}{<}\providecommand{\gt}{>}\allowdisplaybreaks
\newsavebox{\fitted}
\newcommand{\fit}[1]{\sbox{\fitted}{#1}%
  \ifdim\wd\fitted>\linewidth\resizebox{\linewidth}{!}{\usebox{\fitted}}\else\usebox{\fitted}\fi}
"""
_HEADINGS = ("section", "subsection", "subsubsection")
_ESCAPES = {mark: "\\" + mark for mark in "#$%&_{}"} | {mark: f"{{{mark}}}" for mark in "[]-,="}
_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {"`": r"\textasciigrave{}", "<": r"\textless{}", ">": r"\textgreater{}", '"': r"\textquotedbl{}"}
_SIGNS = {"≈": "approx", "≤": "le", "≥": "ge", "≠": "ne", "∝": "propto"}
_SIGNS |= {"…": "ldots", "∞": "infty", "‖": "Vert"}
_CAPITALS = {"Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega"}
_IN_FONT = re.compile("(?![ĦħĸĿŀŉŦŧ\xad])[\xa1-ž–—‘’“”]")
_STYLES = {
    "line": "thick",
    "wide": "line width=4pt, opacity=0.22",
    "points": "only marks, mark=*, mark size=1.6pt",
    "band": "fill, draw=none, opacity=0.18",
}
_ROWS_A_PAGE, _WIDEST_TABLE, _UNBROKEN = 32, 220, 48


def article(document: doc.Section) -> str:
    """The whole LaTeX file."""
    colours = (rf"\definecolor{{c{code}}}{{HTML}}{{{code.upper()}}}" for code in doc.PALETTE)
    body = (text for block in document.blocks for text in _block(block, 0))
    title = rf"{{\LARGE\bfseries {_inline(document.title)}\par}}"
    parts = [_PREAMBLE + "\n".join(colours), r"\begin{document}", title, *body, "\\end{document}\n"]
    return re.sub(r"[^\0-\x7f]", lambda found: _character(found[0]), "\n\n".join(parts))


def _character(character: str) -> str:
    """A non-ASCII character for pdflatex: itself, a macro, or its code point if there is no glyph."""
    if _IN_FONT.match(character):
        return character
    script, _, name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").rpartition(" ")
    letter = {"GREEK SMALL LETTER": name.lower(), "GREEK CAPITAL LETTER": name.title()}.get(script)
    macro = letter if letter in (greek_letters_set | _CAPITALS) - {"omicron"} else _SIGNS.get(character)
    return rf"\ensuremath{{\{macro}}}" if macro else rf"{{\tiny U+{ord(character):04X}}}"


def _text(text: str) -> str:
    """Plain text; a very long word, such as a number, may break."""
    parts = re.split(rf"(\S{{{_UNBROKEN}}})(?=\S)", doc.printable(text))
    return "%\n\\allowbreak{}".join("".join(_ESCAPES.get(c, c) for c in part) for part in parts if part)


def _piece(piece: doc.Piece, style: str = "") -> str:
    if isinstance(piece, sp.Basic):
        return f"${style}{latex(piece)}$"
    if isinstance(piece, doc.Code | doc.Strong):
        return rf"\text{'tt' if isinstance(piece, doc.Code) else 'bf'}{{{_text(piece)}}}"
    return _text(piece)


def _inline(content: doc.Inline) -> str:
    return "".join(map(_piece, doc.pieces(content)))


def _block(block: doc.Block, level: int) -> Iterator[str]:
    match block:
        case doc.Section(title, blocks):
            yield rf"\{_HEADINGS[min(level, len(_HEADINGS) - 1)]}*{{{_inline(title)}}}"
            for inner in blocks:
                yield from _block(inner, level + 1)
        case doc.Paragraph(content):
            yield _inline(content)
        case doc.DisplayedFormula(content):
            yield rf"{{\leftskip=2em\lineskip=5pt {''.join(map(_displayed, doc.pieces(content)))}\par}}"
        case doc.Equations(rows):
            yield "\\begin{align*}\n" + " \\\\\n".join(map(_equation_line, rows)) + "\n\\end{align*}"
        case doc.Items(items, numbered) if items:
            kind = "enumerate" if numbered else "itemize"
            lines = (rf"\item {_inline(item)}" for item in items)
            yield "\n".join([rf"\begin{{{kind}}}", *lines, rf"\end{{{kind}}}"])
        case doc.DocumentTable():
            yield from _table(block)
        case doc.Charts(charts, wide):
            between, share = ("\n\n", 0.95) if wide else ("\\hfill\n", 0.48)
            yield between.join(_chart(chart, share) for chart in charts)
        case doc.Diagram():
            yield _diagram(block)


def _equation_line(line: doc.EquationLine) -> str:
    reason = rf" \tag*{{\footnotesize {_inline(line.reason)}}}" if line.reason else ""
    return "  " + " &".join(latex_line(line)).strip() + reason


def _displayed(piece: doc.Piece) -> str:
    """A sum breaks between its terms; anything else is scaled to fit."""
    typeset = _piece(piece, r"\displaystyle ")
    return rf"\fit{{{typeset}}}" if isinstance(piece, sp.Basic) and not piece.is_Add else typeset


def _table(table: doc.DocumentTable) -> Iterator[str]:
    columns = zip(table.header, *table.rows, strict=True)
    if sum(max(len(as_plain(doc.Paragraph(cell))) for cell in column) for column in columns) > _WIDEST_TABLE:
        for row in table.rows:
            cells = ((name, cell) for name, cell in zip(table.header, row, strict=True) if cell != "")
            yield "; ".join(rf"\textbf{{{_inline(name)}}}: {_inline(cell)}" for name, cell in cells)
        return
    head, *lines = (
        " & ".join("{}" + _inline(c) for c in row) + r" \\" for row in (table.header, *table.rows)
    )
    opening = rf"\fit{{\renewcommand{{\arraystretch}}{{1.3}}\begin{{tabular}}{{{'l' * len(table.header)}}}"
    for start in range(0, len(lines), _ROWS_A_PAGE):
        yield "\n".join([opening, head, r"\hline", *lines[start : start + _ROWS_A_PAGE], r"\end{tabular}}"])


def _ticks(axis: str, ticks: Mapping[float, str]) -> str:
    labels = ",".join(f"{{{_text(label[:12])}}}" for label in ticks.values())
    return f"{axis}tick={{{','.join(map(str, ticks))}}}, {axis}ticklabels={{{labels}}}, " if ticks else ""


def _chart(chart: doc.Chart, share: float) -> str:
    named = (series for series in chart.series if series.label)
    keys = r" \quad ".join(rf"\textcolor{{c{s.rgb}}}{{$\bullet$}}~{_text(s.label)}" for s in named)
    ticks = _ticks("x", chart.x_ticks) + _ticks("y", chart.y_ticks)
    lines = [
        rf"\begin{{minipage}}[b]{{{share}\linewidth}}\small\raggedright",
        rf"\textbf{{{_text(chart.title)}}}\par {keys}\par",
        r"\begin{tikzpicture}\begin{axis}[width=0.95\linewidth, height=4.6cm, font=\footnotesize,",
        f"{ticks}xlabel={{{_text(chart.x_label[:60])}}}, ylabel={{{_text(chart.y_label[:60])}}}]",
    ]
    return "\n".join([*lines, *map(_plot, chart.series), r"\end{axis}\end{tikzpicture}\end{minipage}"])


def _plot(series: doc.Series) -> str:
    x, y = series.outline()
    points = " ".join(f"({a:.9g},{b:.5g})" for a, b in zip(x, np.where(abs(y) < 1e-200, 0, y), strict=True))
    return rf"\addplot[c{series.rgb}, {_STYLES[series.style]}] coordinates {{{points}}};"


def _diagram(diagram: doc.Diagram) -> str:
    # In points, small enough that the whole network fits on the page.
    unit = min(5.0, 480 / diagram.width, 600 / diagram.height)
    lines = [rf"\begin{{center}}\begin{{tikzpicture}}[x={unit:.3f}pt, y=-{unit:.3f}pt, >=stealth]"]

    def label(x: float, y: float, text: str) -> str:
        return rf"\node[scale={unit / 5.6:.3f}] at ({x:.1f},{y:.1f}) {{\ttfamily {_text(text)}}};"

    for name, left, top, right, bottom in diagram.frames:
        lines.append(rf"\draw[gray] ({left:.1f},{top:.1f}) rectangle ({right:.1f},{bottom:.1f});")
        lines.append(label(left + 0.8 + len(name) / 2, top + 1.3, name))
    for arrow in diagram.arrows:
        a, b, c, d = (f"({x:.1f},{y:.1f})" for x, y in arrow.points)
        lines.append(rf"\draw[->, gray{', dashed' * bool(arrow.label)}] {a} .. controls {b} and {c} .. {d};")
        lines += [label(*label_place(arrow), arrow.label)] * bool(arrow.label)
    for box in diagram.boxes:
        corner = f"({box.x - box.width / 2:.1f},{box.y - doc.BOX_HEIGHT / 2:.1f})"
        style = f"fill=black!4, rounded corners={unit * doc.BOX_HEIGHT / 2.05 * box.rounded:.2f}pt"
        lines.append(rf"\draw[{style}] {corner} rectangle +({box.width},{doc.BOX_HEIGHT});")
        lines.append(label(box.x, box.y, box.label))
    return "\n".join([*lines, r"\end{tikzpicture}\end{center}"])
