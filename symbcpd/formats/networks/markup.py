"""XML as a tree. Nothing is fetched, and no entity but XML's own five is expanded."""

from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from symbcpd.errors import ModelError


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


def parse_xml(content: bytes) -> Element:
    """The root element."""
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
        raise ModelError(
            f"line {parser.CurrentLineNumber}: the XML entity {name!r:.40} is not supported. "
            "Write its text in place."
        )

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
