"""Model files: TOML in and out, other tools' formats, and the shipped examples."""

import re
import tomllib
from decimal import Decimal
from importlib import resources
from pathlib import Path
from typing import Any

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.formats.networks.bif_writing import bif_text
from symbcpd.formats.networks.reading import SUFFIXES, read_foreign
from symbcpd.formats.text import to_text
from symbcpd.network.graph import Network
from symbcpd.network.layout import Layout
from symbcpd.network.reading import FORMAT
from symbcpd.symbolic.reader import suggestion

_EXAMPLES = Path(str(resources.files("symbcpd"))) / "examples"


def example_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}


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
        return read_foreign(content, suffix) if suffix in SUFFIXES else _read_toml(content)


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
        return bif_text(network) if Path(path).suffix.lower() == ".bif" else layout_text(layout)


def check_ending(path: str) -> None:
    if (suffix := Path(path).suffix.lower()) in SUFFIXES - {".bif"}:
        raise ModelError(f"{path}: {suffix} files cannot be written. Save the model as .toml or .bif.")


def layout_text(layout: Layout) -> str:
    """A layout as TOML, with its format version first."""
    import tomli_w

    content: dict[str, Any] = {"format": FORMAT} | layout
    return tomli_w.dumps(content, indent=2)
