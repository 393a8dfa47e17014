"""The Bayesian Interchange Format, as JavaBayes, bnlearn, pgmpy and pyAgrum write it.

In writing it, a name that other tools cannot parse is respelled, and a comment keeps the model's own.
"""

import json
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np

from symbcpd.errors import ModelError, ModelWarning, located
from symbcpd.formats.networks.assembly import Assembly, Scanner, numbers, unsupported
from symbcpd.network.graph import Network, Node
from symbcpd.network.layout import Layout
from symbcpd.network.tabulate import table_of, to_floats
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import spell

_COMMENT = r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_STRING = r'"[^"\n]*"'
_WORD = re.compile(rf'{_STRING}|[^\s,|"]+')
# Prose between blocks may begin with a keyword too, but no brace follows it.
_OPENING = rf"\b(?=(?:{_STRING}|[^{{;\n])*+(?:\s|{_COMMENT})*+\{{)"
_MARK = "// symbcpd names: "
_KEYWORDS = ("network", "variable", "probability", "property", "type", "discrete", "default", "table")
_NAME = re.compile(r"[A-Za-z_][\w.-]*|[0-9]+[A-DF-Za-df-z_][\w.-]*", re.ASCII)
_STATE = re.compile(rf"{_NAME.pattern}|0|-?[1-9][0-9]{{0,8}}", re.ASCII)


def read_bif(text: str) -> Layout:
    scanner, assembly = Scanner(text, _COMMENT, _STRING), Assembly()
    title, blocks = "", []
    while not scanner.done:
        place = scanner.place
        if scanner.take(f"network{_OPENING}"):
            title = scanner.until("{").strip('"')
            for _ in _entries(scanner):
                scanner.until(";")
        elif scanner.take(f"variable{_OPENING}"):
            name = scanner.until("{").strip('"')
            with located(f"variable {name!r:.80}"):
                assembly.declare(name, _states(scanner))
        elif scanner.take(r"probability\s*\("):
            heading = scanner.until("{").removesuffix(")")
            blocks.append((place, heading, [(at, scanner.until(";")) for at in _entries(scanner)]))
        else:  # the format allows any text between blocks
            scanner.take(r"[^\n]*")
    for block in blocks:
        _define(assembly, *block)
    return _with_own_names(assembly.layout("" if title == "unknown" else title), text)


def _entries(scanner: Scanner) -> Iterator[str]:
    """Stop at each entry of a block that is no property, and give its place; then close the block."""
    while not scanner.take(r"\}"):
        if not scanner.take(rf"property\b(?:{_STRING}|[^;])*+;|;"):
            yield scanner.place


def _items(text: str, fits: Callable[[list[str]], bool]) -> list[str]:
    """A list of names. Commas are optional, but some tools rely on them and leave spaces in names."""
    by_commas = [part.strip() for part in re.split("[,|]", text) if part.strip()]
    if '"' not in text and fits(by_commas):
        return by_commas
    return [word.strip('"') for word in _WORD.findall(text)]


def _states(scanner: Scanner) -> list[str]:
    states: list[str] = []
    for place in _entries(scanner):
        if (kind := scanner.expect(r"type\s+(\w+)", "'type discrete'")[1]).lower() != "discrete":
            raise unsupported(f"{place}: the type {kind!r:.40}", "Give it discrete states")
        count = int(scanner.expect(r"\[\s*([0-9]{1,9})\s*\]\s*\{", "'[ n ] {'")[1])
        states = _items(scanner.until("}"), lambda items, count=count: len(items) == count)  # type: ignore[misc]
        if (found := len(states)) != count:
            raise ModelError(f"{place}: it announces {count} states, but lists {found}. Correct either.")
    return states


def _define(assembly: Assembly, start: str, heading: str, texts: list[tuple[str, str]]) -> None:
    """Read the probability block at the place `start`. Each of its entries' `texts` has its own place."""
    with located(start):
        name, *parents = _items(heading, lambda names: all(map(assembly.declares, names))) or [""]
        assembly.shape(name, parents)
    entries: dict[Hashable, list[Decimal]] = {}
    known = [dict.fromkeys(assembly.states(parent)) for parent in parents]
    for place, text in texts:
        with located(f"{place}: node {name!r}"):
            key, values = _entry(text, parents, known)
            if key != "table" and len(values) != (width := len(assembly.states(name))):
                raise ModelError(
                    f"the row has {len(values)} numbers, but the node has {width} states. Give one for each."
                )
            if entries.setdefault(key, values) != values:
                raise ModelError("an earlier entry gives the same row other numbers. Keep one.")
    with located(f"{start}: node {name!r}"):
        # Single rows override a whole table, in which the node's own state changes slowest.
        if "table" in entries:
            others = assembly.rows(name, parents, entries["table"], by_columns=True)
        else:
            others = [entries.get("default")] * assembly.shape(name, parents)[0]
        rows = []
        for key, other in zip(product(*known), others, strict=True):
            rows.append(entries.get(key, other))
            if rows[-1] is None:
                lacking = f"the row ({', '.join(key):.200})" if key else "its table"
                raise ModelError(f"{lacking} is missing. Add it.")
        assembly.define(name, parents, rows)


def _entry(text: str, parents: list[str], known: list[dict[str, None]]) -> tuple[Hashable, list[Decimal]]:
    """The word "table" or "default", or else the parents' states; and the numbers that follow."""
    if keyword := re.match(r"(table|default)\b", text, re.IGNORECASE):
        return keyword[0].lower(), numbers(text[keyword.end() :].replace(",", " ").split())
    if not text.startswith("("):
        raise ModelError(
            f"{text!r:.40} is no entry of a table. Begin it with the parents' states in parentheses, "
            "or with 'table' or 'default'."
        )
    # A state may hold parentheses itself, as an interval does.
    listed, _, values = text[1:].rpartition(")")
    key = tuple(_items(listed, lambda items: len(items) == len(parents)))
    if len(key) != len(parents):
        raise ModelError(
            f"the row names {len(key)} states, but the node has {len(parents)} parents. "
            "Name one state for each, and end each row with a semicolon."
        )
    for parent, state, states in zip(parents, key, known, strict=True):
        if state not in states:
            raise ModelError(f"{parent!r} has no state {state!r:.80}. Use one of {', '.join(states):.200}.")
    return key, numbers(values.replace(",", " ").split())


def bif_text(network: Network) -> str:
    """A static network of finite nodes, with its parameters' values put in, to the precision of floats."""
    if network.dynamic:
        raise ModelError("BIF has no time steps. Save `model.unroll(T)` instead, or save it as TOML.")
    tables = {name: _table(network, node) for name, node in network.nodes.items()}
    words = dict(zip(network.nodes, _respelled(list(network.nodes), _NAME), strict=True))
    states = {name: _respelled(node.shown_states, _STATE) for name, node in network.nodes.items()}
    title = re.sub(r"[^\w .,:()-]", "_", network.title, flags=re.ASCII) or "unknown"
    lines = [f'network "{title}" {{', "}"]
    changed = []
    for name, node in network.nodes.items():
        lines.append(f"variable {words[name]} {{")
        if (own := [name, *node.shown_states]) != [words[name], *states[name]]:
            lines.append(f"  {_MARK}{json.dumps(own)}")
        pairs = zip(map(spell, own), [words[name], *states[name]], strict=True)
        changed += [f"{before!r} as {after}" for before, after in pairs if before != after]
        lines += [f"  type discrete [ {len(states[name])} ] {{ {', '.join(states[name])} }};", "}"]
    for name, node in network.nodes.items():
        parents = [parent.name for parent in node.parents]
        given = f" | {', '.join(words[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {words[name]}{given} ) {{")
        for key, row in zip(product(*(states[parent] for parent in parents)), tables[name], strict=True):
            start = f"({', '.join(key)})" if key else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    if distinct := list(dict.fromkeys(changed)):
        shown = ", ".join(distinct[:3]) + (" and so on" if distinct[3:] else "")
        message = f"BIF cannot spell some names, so other tools will see {shown}."
        warnings.warn(message, ModelWarning, stacklevel=2)
    return "\n".join(lines) + "\n"


def _table(network: Network, node: Node) -> list[list[float]]:
    unfit = next((each for each in (node, *node.parents) if not each.states), node if node.input else None)
    if unfit is not None or node.cpd is None:
        raise ModelError(
            f"node {(unfit or node).name!r}: BIF holds only finite nodes with tables. Save the model as TOML."
        )
    entries = table_of(node.cpd, network.values)
    floats = to_floats(entries)
    for entry in entries[np.isnan(floats)]:
        raise ModelError(
            f"node {node.name!r}: BIF holds only numbers, but one probability is {symbolic(entry)!s:.80}. "
            "Give its parameters values with `with_parameters`, or save the model as TOML."
        )
    return floats.reshape(-1, floats.shape[-1]).tolist()


def _respelled(names: Sequence[Any], allowed: re.Pattern[str]) -> list[str]:
    """Distinct words that match `allowed`; a name that is one already stays as it is.

    >>> _respelled(["<5", "5-12", "_5", "table"], _STATE)
    ['_5_2', '_5-12', '_5', '_table']
    """

    def fits(word: str) -> bool:
        return bool(allowed.fullmatch(word)) and word.lower() not in _KEYWORDS

    texts = list(map(spell, names))
    taken, words = set(filter(fits, texts)), []
    for at, word in enumerate(texts):
        if not fits(word):
            word = re.sub(r"[^\w.-]", "_", word, flags=re.ASCII)
            word = word if fits(word) else f"_{word}"
            while word in taken:
                word = f"{word}_{at + 2}"
            taken.add(word)
        words.append(word)
    return words


def _with_own_names(layout: Layout, text: str) -> Layout:
    """The layout read from `text`, with the original names that `bif_text` left in its comments."""
    nodes, own = layout["nodes"], {}
    for word, comment in re.findall(rf"^variable (\S+) \{{\n  {_MARK}(\[[^\n]*)", text, re.MULTILINE):
        try:
            name, *states = json.loads(comment)
            if isinstance(name, str) and _respelled(states, _STATE) == nodes[word]["states"]:
                own[word] = name, [Decimal(repr(each)) if type(each) is float else each for each in states]
        except (ValueError, KeyError, RecursionError):
            continue
    names = {word: own[word][0] if word in own else word for word in nodes}
    originals = list(names.values())
    if not own or _respelled(originals, _NAME) != list(names) or len(set(originals)) < len(names):
        return layout
    renamed = {}
    for word, node in nodes.items():
        renamed[names[word]] = node | ({"states": own[word][1]} if word in own else {})
        if "parents" in node:
            renamed[names[word]]["parents"] = [names[parent] for parent in node["parents"]]
    return layout | {"nodes": renamed}
