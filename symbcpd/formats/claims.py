"""Files of named claims, in TOML or JSON, whose claims may be the labelled equations of a paper."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from symbcpd.errors import FormulaError, LimitError, located
from symbcpd.formats.text import to_text
from symbcpd.proof.statements.offers import assignments
from symbcpd.symbolic.reader import suggestion

_OF_THE_FILE = ("claims", "title", "assume", "paper", "macros")
_OF_A_CLAIM = ("claim", "equation", "assume", "substitute", "use", "expect", "name")
_MAX_BYTES = 20_000_000
_COMMENT = re.compile(r"(?<!\\)%.*")
_DISPLAY = re.compile(r"\\begin\{(equation|align|alignat|gather|multline|eqnarray|flalign)(\*?)\}")
_DEFINITION = re.compile(
    r"\\(?:(?:re)?newcommand|providecommand|DeclareMathOperator|def)\*?\s*\{?\\[A-Za-z]+\}?\s*"
    r"(?:\[\d\]|(?:#\d)*)\s*\{"
)
_OF_CLAIMS = re.compile(r"""^\s*(\[+\s*["']?claims\b|claims\s*[=.])""", re.MULTILINE)


class NamedClaim(NamedTuple):
    name: str
    claim: str
    assume: list[str]
    substitute: list[str]
    use: list[tuple[str, dict[str, str]]]
    """Earlier claims by name, each with any values for its symbols."""
    expect: str


class ClaimFile(NamedTuple):
    title: str
    claims: list[NamedClaim]
    assume: list[str]
    """The assumptions for every claim that has their symbols."""
    macros: str


def holds_claims(path: str) -> bool:
    """Whether a file is one of claims, and not a model."""
    return Path(path).suffix.lower() == ".json" or bool(_OF_CLAIMS.search(_text(Path(path))))


def read_claims(path: Path) -> ClaimFile:
    content = _parsed(_text(path), is_json=path.suffix.lower() == ".json")
    content = content if isinstance(content, dict) else {"claims": content}
    _check_keys(content, _OF_THE_FILE)
    title, macros, source = (_one(content, key) for key in ("title", "macros", "paper"))
    with located(source):
        paper = _COMMENT.sub("", _text(path.parent / source)) if source else ""
    claims: dict[str, NamedClaim] = {}
    for name, entry in _entries(content.get("claims")):
        with located(f"claim {name!r:.80}"):
            if name in claims:
                raise FormulaError("two claims have this name. Rename one.")
            claims[name] = _claim(name, entry, paper, claims)
    macros = " ".join([*_definitions(paper), macros])
    return ClaimFile(title or path.stem, list(claims.values()), _several(content, "assume"), macros)


def _text(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FormulaError(f"cannot read the file ({cause}). Check its path.") from None
    if len(content) > _MAX_BYTES:
        raise LimitError(f"the file is past the limit of {_MAX_BYTES:,} bytes. Split it.")
    return to_text(content) or ""


def _parsed(text: str, *, is_json: bool) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except RecursionError:
        raise LimitError("its lists are nested past the limit. Flatten them.") from None
    except ValueError as error:
        number = re.search(r"line (\d+)", str(error))
        line = f", in {text.split(chr(10))[int(number[1]) - 1].strip()!a:.120}" if number else ""
        fix = "double each backslash" if is_json else "put LaTeX in 'single quotes'"
        raise FormulaError(
            f"the file is not valid {'JSON' if is_json else 'TOML'}: {error}{line}. "
            f"Correct it there: quotes are straight ones, spaces are plain ones, and {fix}."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise FormulaError(f"the key {max(keys, key=keys.count)!r:.80} stands twice. Rename one.")
    return found


def _entries(claims: Any) -> list[tuple[str, Any]]:
    if not claims or not isinstance(claims, dict | list):
        raise FormulaError("it has no claims. Give each a table, [claims.NAME], with claim = '…'.")
    if isinstance(claims, dict):
        return list(claims.items())
    names = (entry.get("name") if isinstance(entry, dict) else None for entry in claims)
    return [(str(name or at), entry) for at, (name, entry) in enumerate(zip(names, claims, strict=True), 1)]


def _check_keys(table: Mapping[str, Any], known: tuple[str, ...]) -> None:
    """A misspelt key would drop an assumption in silence. Any other is the author's own note."""
    for key in table.keys() - set(known):
        is_nested = isinstance(table[key], dict) and "claim" in known
        if (hint := suggestion(key, known, cutoff=0.7)) or is_nested or key in ("given", "if", "where"):
            quoting = ' A name with a dot goes in quotes, as in [claims."3.1"].' * is_nested
            raise FormulaError(f"the key {key!r:.80} is unknown.{hint or quoting} Use {', '.join(known)}.")


def _one(table: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := table.get(key) or "", str):
        raise FormulaError(f"{key} is {value!r:.40}. Give text in quotes.")
    return value


def _several(table: Mapping[str, Any], key: str) -> list[str]:
    value = table.get(key) or []
    values = value if isinstance(value, list) else [value]
    return [text for each in values if (text := _one({key: each}, key)).strip()]


def _claim(name: str, entry: Any, paper: str, earlier: Mapping[str, NamedClaim]) -> NamedClaim:
    entry = entry if isinstance(entry, dict) else {"claim": entry}
    _check_keys(entry, _OF_A_CLAIM)
    claim, label = _one(entry, "claim"), _one(entry, "equation").strip()
    if claim and label:
        raise FormulaError("it has both a claim and an equation. Keep one.")
    if not (claim.strip() or paper):
        raise FormulaError("it claims nothing. Give it claim = '…', or give the file paper = 'paper.tex'.")
    if (expect := _one(entry, "expect").strip().lower() or "proved") not in ("proved", "refuted"):
        raise FormulaError(f'expect is {expect!r:.40}. Give "proved" or "refuted".')
    lemmas = []
    for text in _several(entry, "use"):
        used, _, values = (text.strip(), "", "") if text.strip() in earlier else text.partition(" at ")
        if (used := used.strip()) not in earlier or earlier[used].expect != "proved":
            hint = suggestion(used, earlier.keys() - {used})
            raise FormulaError(f"{used!r:.80} is no earlier claim that is to hold.{hint} Put a lemma first.")
        lemmas.append((used, assignments(values) if values else {}))
    assume, substitute = (_several(entry, key) for key in ("assume", "substitute"))
    return NamedClaim(name, claim or _equation(paper, label or name), assume, substitute, lemmas, expect)


def _equation(paper: str, label: str) -> str:
    """The display that has this label; of several labelled equations in one, just the label's own rows."""
    mark = rf"\label{{{label}}}"
    if paper.count(mark) != 1:
        hint = suggestion(label, set(re.findall(r"\\label\{([^}]*)\}", paper)) - {label})
        raise FormulaError(
            f"the paper has {mark:.80} {paper.count(mark)} times.{hint} Give a label that it has once."
        )
    at = paper.index(mark)
    opening = next(reversed(list(_DISPLAY.finditer(paper, 0, at))), None)
    stop = paper.find(rf"\end{{{opening[1]}{opening[2]}}}", opening.end()) if opening else -1
    if opening is None or stop < at:
        raise FormulaError(f"{mark:.80} stands in no equation of the paper. Give an equation's label.")
    equations = [""]
    for row in re.split(r"(?<=\\\\)", paper[opening.end() : stop]):
        is_whole = equations[-1].count(r"\begin") == equations[-1].count(r"\end")
        is_new = re.match(r"\s*(\\label\{[^}]*\})?\s*[^&\s+=-][^&]*&", row) and "=" in equations[-1]
        equations += [""] * bool(is_whole and is_new)
        equations[-1] += row
    found = next(equation for equation in equations if mark in equation).removesuffix("\\\\")
    return rf"\begin{{{opening[1]}}}{found}\end{{{opening[1]}}}"


def _definitions(paper: str) -> Iterator[str]:
    """The paper's plain macros."""
    for start in _DEFINITION.finditer(paper):
        depth = 1
        for brace in re.compile(r"\\.|[{}]").finditer(paper, start.end()):
            if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
                yield paper[start.start() : brace.end()]
                break
