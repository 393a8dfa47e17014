"""The report on many divergences: a matrix for each measure, and then every figure in full."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from symbcpd.divergence.result import Divergence, bound_text, decimal_text
from symbcpd.report import document as doc

_MATRIX_DIGITS = 6
_COLUMNS_AT_ONCE = 6
_MOST_PAIRS_IN_A_MATRIX = 24  # distinct p or q of a list of pairs, whose matrix is mostly blank
_LONGEST_TEXT = 200
_TITLES = {
    "kl": "KL(p || q)",
    "jensen_shannon": "Jensen-Shannon divergence",
    "hellinger": "Hellinger distance",
    "total_variation": "Total variation distance",
    "cross_entropy": "Cross-entropy",
    "renyi": "Rényi divergence",
}


class Pair(NamedTuple):
    p: str
    q: str
    name: str = ""


class Compared(NamedTuple):
    """`results[measure][i]` is that of `pairs[i]`, or why there is none."""

    distributions: Mapping[str, str]  # each one's text, by its name
    pairs: Sequence[Pair]
    results: Mapping[str, Sequence[Divergence | str]]
    is_complete: bool  # whether every distribution is set against every other
    order: str = ""

    @property
    def sides(self) -> tuple[list[str], list[str]]:
        """The rows and the columns of the matrix."""
        return list(dict.fromkeys(e.p for e in self.pairs)), list(dict.fromkeys(e.q for e in self.pairs))

    def matrix(self, measure: str) -> list[list[Divergence | str | None]]:
        found = {pair[:2]: result for pair, result in zip(self.pairs, self.results[measure], strict=True)}
        rows, columns = self.sides
        return [[found.get((p, q)) for q in columns] for p in rows]


def document(compared: Compared, certify: bool) -> doc.Section:
    blocks: list[doc.Block] = []
    for measure, results in compared.results.items():
        units = {each.unit for each in results if isinstance(each, Divergence)}
        title = _TITLES[measure] + (f" of order {compared.order}" if measure == "renyi" else "")
        title += "".join(f", in {unit}" for unit in units if unit)
        problems = list(dict.fromkeys(each for each in results if isinstance(each, str)))
        notes = [doc.Items(problems, numbered=True)] if problems else []
        parts = [
            *_matrices(compared, measure, problems),
            *notes,
            *_details(compared, measure, problems, certify),
        ]
        blocks.append(doc.Section(title, parts))
    shown = {name: text for name, text in compared.distributions.items() if name != text}
    if rows := [[name, doc.Code(doc.shortened(text, _LONGEST_TEXT))] for name, text in shown.items()]:
        blocks.append(doc.Section("Distributions", [doc.DocumentTable(["Name", "Distribution"], rows)]))
    return doc.Section("Divergences", blocks)


def _matrices(compared: Compared, measure: str, problems: list[str]) -> Iterator[doc.Block]:
    """In blocks of columns that fit on a page."""
    rows, columns = compared.sides
    if not compared.is_complete and max(len(rows), len(columns)) > _MOST_PAIRS_IN_A_MATRIX:
        return

    def cell(found: Divergence | str | None) -> str:
        if not isinstance(found, Divergence):
            return "" if found is None else f"see {problems.index(found) + 1}"
        return (
            "below" if found.value is None else decimal_text(found.value, min(found.digits, _MATRIX_DIGITS))
        )

    cells = [list(map(cell, line)) for line in compared.matrix(measure)]
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        lines = [[name, *line[part]] for name, line in zip(rows, cells, strict=True) if any(line[part])]
        yield doc.DocumentTable(["p (down), q (across)", *columns[part]], lines)


def _details(compared: Compared, measure: str, problems: list[str], certify: bool) -> list[doc.Block]:
    """Each figure once: a measure that is symmetric has one result for both orders."""
    lines, seen, formulas = [], set(), list[doc.Block]()
    for pair, found in zip(compared.pairs, compared.results[measure], strict=True):
        is_zero = pair.p == pair.q and measure != "cross_entropy"
        if compared.is_complete and (is_zero or isinstance(found, str) or id(found) in seen):
            continue
        seen.add(id(found))
        line: dict[str, doc.Inline] = {"Pair": pair.name, "p": pair.p, "q": pair.q}
        if isinstance(found, Divergence) and found.value is None and found.expr is not None:
            conditions = (", for ", *doc.separated(found.conditions)) if found.conditions else ()
            formulas.append(doc.Paragraph((f"p = {pair.p}, q = {pair.q}", *conditions, ":")))
            formulas.append(doc.DisplayedFormula(found.expr))
            continue
        failed = isinstance(found, str) and {"Value": f"see {problems.index(found) + 1}"}
        lines.append(line | (failed or _cells(cast(Divergence, found), certify)))
    names = ("Pair", "p", "q", "Value", "Error", "Guarantee", "Method", "Lower", "Upper")
    header = [name for name in names if any(line.get(name, "") != "" for line in lines)]
    table = doc.DocumentTable(header, [[line.get(name, "") for name in header] for line in lines])
    blocks = [table, *formulas] if lines else formulas
    return [doc.Section("In full", blocks, folded=compared.is_complete and not formulas)] if blocks else []


def _cells(found: Divergence, certify: bool) -> dict[str, doc.Inline]:
    cells: dict[str, doc.Inline] = {"Value": found.text, "Guarantee": found.guarantee}
    cells["Method"] = found.reason if found.reason and found.error is None else found.method
    if found.error is not None:
        cells["Error"] = bound_text(found.error, 2, up=True)
    if found.lower is not None and found.value is not None and (certify or found.error is not None):
        places = max(found.digits, 4) + 2
        cells["Lower"], cells["Upper"] = (
            bound_text(found.upper if up else found.lower, places, up=up) for up in (False, True)
        )
    return cells


def records(compared: Compared) -> Iterator[dict[str, Any]]:
    """The fields of each result."""
    for measure, results in compared.results.items():
        for pair, found in zip(compared.pairs, results, strict=True):
            named = {"measure": measure, "name": pair.name, "p": pair.p, "q": pair.q}
            if isinstance(found, str):
                yield named | {"value": None, "reason": found}
            else:
                yield named | found.fields()


def fields(compared: Compared) -> dict[str, Any]:
    """The report as JSON values."""

    def text(found: Divergence | str | None) -> str | None:
        return found.text if isinstance(found, Divergence) else None

    rows, columns = compared.sides
    matrices = {name: [list(map(text, line)) for line in compared.matrix(name)] for name in compared.results}
    found = {"distributions": compared.distributions, "rows": rows, "columns": columns, "matrices": matrices}
    return (
        found | ({"order": compared.order} if compared.order else {}) | {"results": list(records(compared))}
    )
