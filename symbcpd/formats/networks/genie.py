"""GeNIe's XDSL: chance and deterministic nodes, named by their ids."""

import re

from symbcpd.errors import ModelError, located
from symbcpd.formats.networks.assembly import Assembly, misordered_by_pyagrum, unsupported, unsupported_node
from symbcpd.formats.networks.markup import Element
from symbcpd.network.layout import Layout

_LAST_MISORDERING_PYAGRUM = (3, 3, 1)


def read_genie(root: Element) -> Layout:
    for plate in root.all("dynamic"):
        raise unsupported(f"line {plate.line}: a dynamic network's temporal plate", "Unroll it in GeNIe")
    views = [view for extensions in root.all("extensions") for view in extensions.all("genie")]
    view = views[0] if views else Element("genie", {}, 0)
    captions, assembly = _captions(view), Assembly()
    nodes = [(node.attributes.get("id", ""), node) for node in root.one("nodes").children]
    for name, node in nodes:
        with located(f"line {node.line}: node {name!r:.80}"):
            if node.tag not in ("cpt", "deterministic"):
                raise unsupported_node(node.tag)
            states = [state.attributes.get("id") or at for at, state in enumerate(node.all("state"))]
            assembly.declare(name, states, captions.get(name, ""))
    for name, node in nodes:
        with located(f"line {node.line}: node {name!r:.80}"):
            parents = " ".join(node.texts("parents")).split()
            if node.tag == "deterministic":
                assembly.define(name, parents, _certain_rows(assembly, name, parents, node))
                continue
            words = node.one("probabilities").text.split()
            if len(parents) > 1 and _has_first_parent_fastest(view.attributes.get("app", "")):
                parents.reverse()
            assembly.table(name, parents, words)
    return assembly.layout(view.attributes.get("name") or root.attributes.get("id", ""))


def _captions(view: Element) -> dict[str, str]:
    """The name that GeNIe shows for each node, in the network and its submodels."""
    captions: dict[str, str] = {}
    pending = [view]
    while pending:
        model = pending.pop()
        pending += model.all("submodel")
        captions |= {
            node.attributes.get("id", ""): " ".join(node.texts("name")) for node in model.all("node")
        }
    return captions


def _has_first_parent_fastest(application: str) -> bool:
    if not application.startswith("aGrUM"):
        return False
    if tuple(map(int, re.findall("[0-9]{1,9}", application)[:3])) > _LAST_MISORDERING_PYAGRUM:
        raise misordered_by_pyagrum()
    return True


def _certain_rows(assembly: Assembly, name: str, parents: list[str], node: Element) -> list[list[int]]:
    rows, states = assembly.shape(name, parents)[0], assembly.states(name)
    results = node.one("resultingstates").text.split()
    if len(results) != rows:
        raise ModelError(
            f"it has {len(results):,} resulting states. Give one for each of the {rows:,} combinations "
            "of its parents' states."
        )
    if unknown := set(results) - set(states):
        raise ModelError(f"it has no state {min(unknown)!r:.80}. Correct its resulting states.")
    return [[int(state == result) for state in states] for result in results]
