"""Hugin's NET language: discrete and conditional Gaussian nodes. A table's rows are weights."""

import re
from decimal import Decimal
from itertools import pairwise
from typing import Any

from symbcpd.errors import ModelError, located
from symbcpd.formats.networks.assembly import (
    UNSIGNED,
    Assembly,
    Scanner,
    numbers,
    unsupported,
    unsupported_node,
)
from symbcpd.network.layout import Layout
from symbcpd.symbolic.writing import quoted

_COMMENT = r"%[^\n]*"
_STRING = r'"(?:[^"\\]|\\(?s:.))*+"'
_ITEM = re.compile(rf'{_STRING}|[^\s(),"]+')
_NORMAL = re.compile(r"normal\s*+\(([^(),]*+),([^(),]*+)\)", re.IGNORECASE)
_TERM = re.compile(rf"([-+\s]*+)({UNSIGNED})?\s*+(\*?)\s*+([^\W\d]\w*)?")
_REFUSED = r"(?:(?:discrete|continuous)\s+)?(decision|utility|function|instance|temporal)\b"

Attributes = dict[str, str]


def read_hugin(text: str) -> Layout:
    scanner, assembly = Scanner(text, _COMMENT, _STRING), Assembly()
    potentials = []
    # An object-oriented file wraps its one network in a class.
    wrapper = scanner.take(r"class\s+(\w+)\s*\{")
    title = wrapper[1] if wrapper else ""
    while not (scanner.take(r"\}") if wrapper else scanner.done):
        place = scanner.place
        if wrapper and scanner.take(r"\w+\s*="):
            scanner.until(";")
        elif scanner.take(r"net\b"):
            scanner.expect(r"\{", "'{'")
            title = _text(_attributes(scanner).get("name", ""))
        elif refused := scanner.take(_REFUSED):
            with located(f"{place}: node {scanner.until('{')!r:.80}"):
                raise unsupported_node(refused[1])
        elif kind := scanner.take(r"(?:(discrete|continuous)\s+)?node\b"):
            name, attributes = _text(scanner.until("{")), _attributes(scanner)
            with located(f"{place}: node {name!r:.80}"):
                states = None if (kind[1] or "").lower() == "continuous" else _states(attributes)
                assembly.declare(name, states, _text(attributes.get("label", "")))
        else:
            scanner.expect(r"potential\b", "a node or a potential of Hugin's NET language")
            potentials.append((place, scanner.until("{"), _attributes(scanner)))
    if not scanner.done:
        raise unsupported(f"{scanner.place}: a second class", "Save the flattened network as a .net file")
    for place, heading, attributes in potentials:
        with located(place):
            _define(assembly, heading, attributes)
    return assembly.layout(title, rows="weights")


def _attributes(scanner: Scanner) -> Attributes:
    found = {}
    while not scanner.take(r"\}"):
        name = scanner.expect(r"([^\s=;{}]++)\s*=", "an attribute or '}'")[1]
        found[name.lower()] = scanner.until(";")
    return found


def _text(item: str) -> str:
    if not re.fullmatch(_STRING, item):
        return item
    return re.sub(r'\\(["\\nt])', lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), item[1:-1])


def _list(value: str) -> list[str]:
    """The items of a list; its nesting has no meaning."""
    return list(map(_text, _ITEM.findall(value)))


def _states(attributes: Attributes) -> list[Any]:
    """The labels; where Hugin has left them empty, what it shows in their place."""
    labels, values = _list(attributes.get("states", "")), _list(attributes.get("state_values", ""))
    subtype = attributes.get("subtype", "label").lower()
    if labels and all(labels):
        return labels
    if subtype == "boolean":
        return ["false", "true"]
    if subtype == "number" and values:
        return numbers(values)
    if subtype == "interval" and values:
        return [low if low == high else f"{low} - {high}" for low, high in pairwise(values)]
    return [label or at for at, label in enumerate(labels)]


def _define(assembly: Assembly, heading: str, attributes: Attributes) -> None:
    children, _, given = heading.partition("|")
    names, parents = _list(children), _list(given)
    if len(names) != 1:
        raise unsupported(f"a joint potential over {len(names)} nodes", "Give each node one of its own")
    name, data = names[0], attributes.get("data")
    with located(f"node {name!r:.80}"):
        rows, width = assembly.shape(name, parents)
        if _list(attributes.get("model_data", "")):
            raise unsupported("a table made from expressions (model_data)", "Make it a manual table in Hugin")
        if not width:
            assembly.define(name, parents, _gaussians(data or "", rows))
        elif not all(map(assembly.states, parents)):
            raise ModelError("it is discrete but has a continuous parent, which Hugin forbids. Unlink them.")
        else:  # without data, every weight is 1
            assembly.table(name, parents, ["1"] * (rows * width) if data is None else _list(data))


def _gaussians(data: str, rows: int) -> list[str]:
    found = _NORMAL.findall(data)
    if len(found) != rows or _list(_NORMAL.sub(" ", data)):
        raise ModelError(
            f"its data is not a list of {rows:,} Gaussians. Give normal(mean, variance) for each combination "
            "of its discrete parents' states."
        )
    variances = numbers([variance.strip() for _, variance in found])
    if min(variances) < 0:
        raise ModelError(f"it has the variance {min(variances)}. Make it 0 or more.")
    return [f"Normal({_linear(mean)}, sqrt({v}))" for (mean, _), v in zip(found, variances, strict=True)]


def _linear(mean: str) -> str:
    """A sum of numbers and multiples of parents, as a formula.

    >>> _linear("-1 * pi + -2.5 + E")
    '-1*`pi` + -2.5 + 1*E'
    """
    terms: list[str] = []
    at, mean = 0, mean.strip()
    while at < len(mean) or not terms:
        term: Any = _TERM.match(mean, at)
        signs, number, times, name = term.groups()
        if not (number or name) or bool(times) != bool(number and name) or (terms and not signs.strip()):
            raise ModelError(f"the mean {mean!r:.80} is not linear. Write it as in 0.5 * X + 2.")
        factor = f"{'-' * (signs.count('-') % 2)}{Decimal(number or 1)}"
        terms.append(f"{factor}*{quoted(name)}" if name else factor)
        at = term.end()
    return " + ".join(terms)
