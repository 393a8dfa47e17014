"""The command `convert`."""

import argparse

from symbcpd.cli.common import print_json


def configure(parser: argparse.ArgumentParser, _: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=".toml, .bif, .xml, .net, .xdsl, .uai or an example")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("target", metavar="OUT", nargs="?", help="a .toml or .bif file")
    target.add_argument("-o", "--output", metavar="OUT", help="the same, as an option")
    parser.add_argument("--unroll", type=int, metavar="T", help="unroll a dynamic model over T steps")
    parser.set_defaults(run=_convert, writes="model")


def _convert(options: argparse.Namespace) -> int:
    from symbcpd.api.model import load

    model, path = load(options.model), options.target or options.output or ""
    if options.unroll is not None:
        model = model.unroll(options.unroll)
    model.save(path)
    if options.json:
        print_json({"path": path, "nodes": model.nodes})
    return 0
