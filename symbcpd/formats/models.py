"""Model files: TOML in and out, other tools' formats, and the shipped examples."""

import re
import tomllib
from decimal import Decimal
from importlib import resources
from pathlib import Path

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.formats.networks.assembly import unsupported
from symbcpd.formats.networks.bif import bif_text, read_bif
from symbcpd.formats.networks.hugin import read_hugin
from symbcpd.formats.networks.uai import read_uai
from symbcpd.formats.text import to_text
from symbcpd.network.graph import Network
from symbcpd.network.layout import Layout
from symbcpd.network.reading import FORMAT
from symbcpd.progress import waiting
from symbcpd.symbolic.reader import suggestion

_EXAMPLES = Path(str(resources.files("symbcpd"))) / "examples"
_TEXT_READERS = {".bif": read_bif, ".net": read_hugin, ".oobn": read_hugin, ".uai": read_uai}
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
_FOREIGN = frozenset({*_TEXT_READERS, *_XML_SUFFIXES, *_UNREAD, ".gz"})


def example_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}


@waiting("Reading the model")
def read_layout(source: str) -> Layout:
    """The content of a model file or, if there is no such file, of the shipped example of that name."""
    with located(source):
        try:
            path = Path(source).expanduser()
            if not path.is_file():
                path = example_paths().get(source.removesuffix(".toml"), path)
            content = path.read_bytes()
        except FileNotFoundError:
            raise ModelError(
                f"there is no such file or example.{suggestion(source, example_paths())} "
                "Check the path; `symbcpd examples` lists the examples."
            ) from None
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ModelError(f"the file cannot be read ({cause}). Check its path.") from None
        suffix = path.suffix.lower()
        return _read_foreign(content, suffix) if suffix in _FOREIGN else _read_toml(content)


def _read_toml(content: bytes) -> Layout:
    if (text := to_text(content)) is None:
        raise ModelError("the file is not text. Name a model file.")
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except RecursionError:
        raise LimitError("its lists are nested past the limit. Flatten them.") from None
    except (ValueError, ArithmeticError) as error:
        # Escapes show what the eye misses, such as a no-break space or a curly quote.
        number = re.search(r"line (\d+)", str(error))
        line = f", in {text.split(chr(10))[int(number[1]) - 1].strip()!a:.120}" if number else ""
        raise ModelError(
            f"the file is not valid TOML: {error}{line}. Correct it there: spaces are plain ones, decimals "
            'are written as 0.5, and labels, formulas and fractions go in straight quotes, as in "1/3".'
        ) from None


def model_text(layout: Layout, network: Network, path: str) -> str:
    """What a file of this name holds: BIF or TOML."""
    check_ending(path)
    with located(path):
        if Path(path).suffix.lower() == ".bif":
            network.check_ground("BIF file")
        return bif_text(network) if Path(path).suffix.lower() == ".bif" else layout_text(layout)


def check_ending(path: str) -> None:
    if (suffix := Path(path).suffix.lower()) in _FOREIGN - {".bif"}:
        raise ModelError(f"{path}: {suffix} files cannot be written. Save the model as .toml or .bif.")


def layout_text(layout: Layout) -> str:
    """A layout as TOML, with its format version first."""
    import tomli_w

    return tomli_w.dumps({"format": FORMAT, **layout}, indent=2)


def _read_foreign(content: bytes, suffix: str) -> Layout:
    """Pick the reader for another tool's file, by its suffix."""
    if suffix in _UNREAD:
        raise unsupported(_UNREAD[suffix], "Save the network as .bif, .net or .xdsl")
    if suffix == ".gz" or (text := to_text(content)) is None:
        raise ModelError("the file is not text. If it is compressed, unpack it.")
    # Weka names its XML files .bif.
    if suffix in _TEXT_READERS and not text.lstrip().startswith("<"):
        return _TEXT_READERS[suffix](text)
    from symbcpd.formats.networks.markup import read_xml

    return read_xml(content)
