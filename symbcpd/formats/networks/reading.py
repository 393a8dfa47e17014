"""Picks the reader for another tool's file, by its suffix or its XML root."""

from symbcpd.errors import ModelError
from symbcpd.formats.networks.assembly import unsupported
from symbcpd.formats.networks.bif import read_bif
from symbcpd.formats.networks.genie import read_genie
from symbcpd.formats.networks.hugin import read_hugin
from symbcpd.formats.networks.markup import parse_xml
from symbcpd.formats.networks.uai import read_uai
from symbcpd.formats.networks.xmlbif import read_xmlbif
from symbcpd.formats.text import to_text
from symbcpd.network.layout import Layout

_TEXT_READERS = {".bif": read_bif, ".net": read_hugin, ".oobn": read_hugin, ".uai": read_uai}
_XML_READERS = {"bif": read_xmlbif, "smile": read_genie}
_XML_SUFFIXES = (".xml", ".bifxml", ".xmlbif", ".xdsl")
_UNREAD = {
    ".dne": "Netica's format",
    ".neta": "Netica's binary format",
    ".dsc": "Microsoft's DSC format",
    ".dsl": "GeNIe's older DSL format",
    ".hkb": "Hugin's binary format",
    ".rda": "R's data format",
    ".rds": "R's data format",
}
SUFFIXES = frozenset({*_TEXT_READERS, *_XML_SUFFIXES, *_UNREAD, ".gz"})
"""The suffixes of other tools' files."""


def read_foreign(content: bytes, suffix: str) -> Layout:
    """The layout of a file with one of `SUFFIXES`."""
    if suffix in _UNREAD:
        raise unsupported(_UNREAD[suffix], "Save the network as .bif, .net or .xdsl")
    if suffix == ".gz" or (text := to_text(content)) is None:
        raise ModelError("the file is not text. If it is compressed, unpack it.")
    # Weka names its XML files .bif.
    if suffix in _TEXT_READERS and not text.lstrip().startswith("<"):
        return _TEXT_READERS[suffix](text)
    root = parse_xml(content)
    if root.tag not in _XML_READERS:
        raise unsupported(f"XML with the root <{root.tag:.40}>", "Save the network as XMLBIF or .xdsl")
    return _XML_READERS[root.tag](root)
