"""The commands `export` and `convert`, which write a model in another form."""

import argparse
from typing import Any

import symbcpd
from symbcpd.cli.common import add_list, add_shared, names_in, print_json
from symbcpd.errors import Error
from symbcpd.export.targets import target_names


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "convert":
        add("model", metavar="MODEL", help=".toml, .bif, .xml, .net, .xdsl, .uai or an example")
        target = parser.add_mutually_exclusive_group(required=True)
        target.add_argument("target", metavar="OUT", nargs="?", help="a .toml or .bif file")
        target.add_argument("-o", "--output", metavar="OUT", help="the same, as an option")
        add("--unroll", type=int, metavar="T", help="unroll a dynamic model over T steps")
        parser.set_defaults(run=_convert, writes="model")
        return
    parser.set_defaults(run=_export)
    add_shared(parser, "model")
    what = parser.add_mutually_exclusive_group()
    add_list(what, "--observed", "NODE", "the nodes that the recursions take as data")
    what.add_argument("--cpd", metavar="NODE", help="export this node's CPD instead")
    what.add_argument("--ucpd", metavar="NODE", help="export this node's UCPD instead")
    add_list(
        parser, "--likelihoods", "NODE", "finite nodes for whose states the caller gives log-likelihoods"
    )
    add("--width", help="the sd of the UCPD's bumps; a name makes it a parameter")
    add("--scale", choices=["peak", "mass"], help="what the UCPD matches (default peak)")
    add("--method", choices=["ekf", "ukf"], help="export an extended or unscented Kalman filter")
    add("--to", choices=target_names(), default="c", help="the language (default c)")
    add_list(parser, "--functions", "NAME", "write only these, such as loglik or step (default: all)")
    add(
        "--dtype",
        choices=["float32", "float64"],
        default="float64",
        help="the type of reals (default float64)",
    )
    add("--name", help="the prefix of files and functions (default: the model's name)")
    add("-o", "--output", metavar="DIR", default=".", help="the folder (default: this one)")


def _export(args: argparse.Namespace) -> None:
    if args.ucpd is None and (args.width or args.scale):
        raise Error("--width and --scale describe a UCPD. Add --ucpd NODE, or leave them out.")
    if args.method and (args.cpd or args.ucpd):
        raise Error("--method describes a filter. Leave it out, or leave out --cpd and --ucpd.")
    model = symbcpd.load(args.model)
    if args.ucpd is not None:
        subject: Any = symbcpd.unify(model, args.ucpd, args.width, args.scale or "peak")
    else:
        subject = (
            model.compile(
                names_in(args.observed, model.nodes),
                method=args.method,
                likelihoods=names_in(args.likelihoods, model.nodes),
            )
            if args.cpd is None
            else model[args.cpd]
        )
    options = {"name": args.name, "functions": names_in(args.functions), "dtype": args.dtype}
    files = list(map(str, subject.export(args.to, args.output, **options)))
    if args.json:
        print_json({"files": files})
    else:
        print("\n".join(files))


def _convert(args: argparse.Namespace) -> None:
    model, path = symbcpd.load(args.model), args.target or args.output or ""
    if args.unroll is not None:
        model = model.unroll(args.unroll)
    model.save(path)
    if args.json:
        print_json({"path": path, "nodes": model.nodes})
