"""Networks in XML: XMLBIF and GeNIe's XDSL. Nothing is fetched, and only XML's five entities are expanded."""

import re
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from symbcpd.errors import ModelError, located
from symbcpd.formats.networks.assembly import Assembly, misordered_by_pyagrum, unsupported, unsupported_node
from symbcpd.network.layout import Layout

_CHANCE = ("nature", "chance", "discrete")
_LAST_MISORDERING_PYAGRUM = (3, 3, 1)


@dataclass(eq=False, repr=False)
class Element:
    """An XML element, with its tag and its attributes' names in lower case."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def texts(self, tag: str) -> list[str]:
        return [child.text for child in self.all(tag)]

    def one(self, tag: str) -> "Element":
        if len(found := self.all(tag)) != 1:
            raise ModelError(f"<{self.tag}> holds {len(found)} <{tag}> elements. Give it exactly one.")
        return found[0]


def read_xml(content: bytes) -> Layout:
    root = _parse(content)
    if reader := {"bif": _read_xmlbif, "smile": _read_genie}.get(root.tag):
        return reader(root)
    raise unsupported(f"XML with the root <{root.tag:.40}>", "Save the network as XMLBIF or .xdsl")


def _parse(content: bytes) -> Element:
    parser = expat.ParserCreate()
    # Defaults from the DTD could multiply a file's size, as entities can.
    parser.specified_attributes = parser.buffer_text = True
    unclosed = [Element("", {}, 0)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        named = {name.lower(): value.strip() for name, value in attributes.items()}
        element = Element(tag.lower(), named, parser.CurrentLineNumber)
        unclosed[-1].children.append(element)
        unclosed.append(element)

    def refuse(name: str, *_: object) -> NoReturn:
        entity = f"line {parser.CurrentLineNumber}: the XML entity {name!r:.40}"
        raise unsupported(entity, "Write its text in place")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: unclosed.pop()
    parser.CharacterDataHandler = lambda text: unclosed[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise ModelError(
            f"line {error.lineno}: the file is not valid XML ({expat.ErrorString(error.code)}). "
            "Correct it there, and check that it is whole and in the encoding that it declares."
        ) from None
    except (LookupError, ValueError) as error:
        raise ModelError(f"its encoding cannot be read ({error!s:.80}). Save it as UTF-8.") from None
    return unclosed[0].children[0]


def _read_xmlbif(root: Element) -> Layout:
    """XMLBIF 0.3, as JavaBayes, Weka, BNJ, AIspace, pgmpy and pyAgrum write it."""
    network, assembly = root.one("network"), Assembly()
    for older in network.all("probability"):  # its tables are in another order
        raise unsupported(f"line {older.line}: <PROBABILITY>, of XMLBIF before 0.3,", "Save it as XMLBIF 0.3")
    for variable in network.all("variable"):
        with located(f"line {variable.line}"):
            name = variable.one("name").text
            with located(f"node {name!r:.80}"):
                if (kind := variable.attributes.get("type", "nature")).lower() not in _CHANCE:
                    raise unsupported_node(kind)
                assembly.declare(name, variable.texts("outcome"))
    for definition in network.all("definition"):
        with located(f"line {definition.line}"):
            name = definition.one("for").text
            with located(f"node {name!r:.80}"):
                assembly.table(name, definition.texts("given"), definition.one("table").text.split())
    return assembly.layout(" ".join(network.texts("name")))


def _read_genie(root: Element) -> Layout:
    """GeNIe's XDSL: chance and deterministic nodes, named by their ids."""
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
            if len(parents) > 1 and (application := view.attributes.get("app", "")).startswith("aGrUM"):
                if tuple(map(int, re.findall("[0-9]{1,9}", application)[:3])) > _LAST_MISORDERING_PYAGRUM:
                    raise misordered_by_pyagrum()
                parents.reverse()  # Its first parent changes fastest.
            assembly.table(name, parents, words)
    return assembly.layout(view.attributes.get("name") or root.attributes.get("id", ""))


def _captions(view: Element) -> dict[str, str]:
    """The name that GeNIe shows for each node, in the network and its submodels."""
    captions: dict[str, str] = {}
    pending = [view]
    while pending:
        model = pending.pop()
        pending += model.all("submodel")
        for node in model.all("node"):
            captions[node.attributes.get("id", "")] = " ".join(node.texts("name"))
    return captions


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
