"""A model's diagram and table of nodes, as a notebook shows it."""

import math
from itertools import islice

from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network, Node
from symbcpd.report.diagrams import diagram
from symbcpd.report.document import Code, DocumentTable, Inline, Section
from symbcpd.symbolic.values import spell

_MOST_STATES = 6


def outline(network: Network) -> Section:
    rows = [
        [Code(name), _values(node), ", ".join(parent.label for parent in node.parents), _distribution(node)]
        for name, node in network.nodes.items()
    ]
    table = DocumentTable(["Node", "Values", "Parents", "CPD"], rows)
    return Section(network.title or "Model", [diagram(network), table])


def _values(node: Node) -> str:
    if node.states:
        return ", ".join(islice(map(spell, node.states), _MOST_STATES)) + ", …" * (
            len(node.states) > _MOST_STATES
        )
    return f"vectors of {node.size}" if node.size else node.kind


def _distribution(node: Node) -> Inline:
    if node.cpd is None:
        return "an input"
    if isinstance(node.cpd, Formulas) and node.cpd.shared is not None:
        return Code(str(node.cpd.shared))
    count = math.prod(node.cpd.shape)
    return f"{count:,} row{'s' * (count > 1)}"
