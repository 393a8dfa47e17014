"""XMLBIF 0.3, as JavaBayes, Weka, BNJ, AIspace, pgmpy and pyAgrum write it."""

from symbcpd.errors import located
from symbcpd.formats.networks.assembly import Assembly, unsupported, unsupported_node
from symbcpd.formats.networks.markup import Element
from symbcpd.network.layout import Layout

_CHANCE = ("nature", "chance", "discrete")


def read_xmlbif(root: Element) -> Layout:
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
