"""Writing BIF. A name that other tools cannot parse is respelled, and a comment keeps the model's own."""

import json
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np

from symbcpd.errors import ModelError, ModelWarning
from symbcpd.network.graph import Network, Node
from symbcpd.network.layout import Layout
from symbcpd.network.tabulate import table_of, to_floats
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import spell

_MARK = "// symbcpd names: "
_KEYWORDS = ("network", "variable", "probability", "property", "type", "discrete", "default", "table")
_NAME = re.compile(r"[A-Za-z_][\w.-]*|[0-9]+[A-DF-Za-df-z_][\w.-]*", re.ASCII)
_STATE = re.compile(rf"{_NAME.pattern}|0|-?[1-9][0-9]{{0,8}}", re.ASCII)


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
        warnings.warn(
            f"BIF cannot spell some names, so other tools will see {shown}.",
            ModelWarning,
            stacklevel=2,
        )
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


def with_own_names(layout: Layout, text: str) -> Layout:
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
    if (
        not own
        or _respelled(list(names.values()), _NAME) != list(names)
        or len({*names.values()}) < len(names)
    ):
        return layout
    renamed = {}
    for word, node in nodes.items():
        renamed[names[word]] = node | ({"states": own[word][1]} if word in own else {})
        if "parents" in node:
            renamed[names[word]]["parents"] = [names[parent] for parent in node["parents"]]
    return layout | {"nodes": renamed}
