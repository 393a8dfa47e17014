"""The command `convert`."""

import argparse
from typing import Any


def register(commands: Any) -> None:
    convert = commands.add_parser("convert", help="save a model, or another tool's network, as TOML or BIF")
    convert.add_argument("model", metavar="MODEL", help=".toml, .bif, .xml, .net, .xdsl, .uai or an example")
    target = convert.add_mutually_exclusive_group(required=True)
    target.add_argument("target", metavar="OUT", nargs="?", help="a .toml or .bif file")
    target.add_argument("-o", "--output", metavar="OUT", help="the same")
    convert.add_argument(
        "--unroll", type=int, metavar="T", help="write T rows of a dynamic model as a static"
    )
    convert.set_defaults(run=_convert, writes="model")


def _convert(options: argparse.Namespace) -> int:
    from symbcpd.api.model import load
    from symbcpd.formats.output import to_json

    model, path = load(options.model), options.target or options.output or ""
    if options.unroll is not None:
        model = model.unroll(options.unroll)
    model.save(path)
    if options.json:
        print(to_json({"path": path, "nodes": model.nodes}).decode())
    return 0
