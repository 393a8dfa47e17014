"""The command `learn`."""

import argparse

from symbcpd.cli.common import add_data, add_list, assignment, listed, names_in, print_json
from symbcpd.errors import Error


def configure(parser: argparse.ArgumentParser, _: str) -> None:
    parser.set_defaults(run=_learn, writes="model")
    add_data(parser)
    add_list(parser, "--nodes", "NODE", "the columns to use (default: all)")
    add_list(parser, "--continuous", "NODE", "columns that are continuous, whatever they look like")
    add_list(parser, "--states", "NODE=A,B", "a column's states")
    add_list(parser, "--required", "PARENT,CHILD", "arcs that the network must have")
    add_list(parser, "--forbidden", "PARENT,CHILD", "arcs that it must not have")
    add = parser.add_argument
    add("--dynamic", action=argparse.BooleanOptionalAction, help="rows are steps (default: with sequences)")
    add("--score", choices=["bic", "bdeu", "heldout"], default="bic", help="what is maximised (default bic)")
    add("--max-parents", type=int, metavar="N", help="the most parents of one node")
    add("--prior", type=float, default=1.0, help="the equivalent sample size of each table (default 1)")
    add("--restarts", type=int, default=16, metavar="N", help="restarts of the search (default 16)")
    add("--hidden", type=int, default=0, metavar="N", help="add up to N hidden nodes")
    add("--held-out", type=float, default=0.25, metavar="SHARE", help="rows to test those on (default 0.25)")
    add("--seed", type=int, default=0, help="the seed of the search (default 0)")
    add("-o", "--output", metavar="FILE", help="save the model, as .toml or .bif")


def _learn(args: argparse.Namespace) -> int:
    from symbcpd.api.learn import learn
    from symbcpd.formats.models import layout_text

    if args.output and not args.output.lower().endswith((".toml", ".bif")):
        raise Error(f"{args.output}: the result is a model. Name a .toml or .bif file.")
    same = ("dynamic", "score", "max_parents", "prior", "restarts", "hidden", "held_out", "seed")
    found = learn(
        args.data,
        nodes=names_in(args.nodes),
        states=dict.fromkeys(names_in(args.continuous) or ())
        | {name: listed(labels) for name, labels in map(assignment, args.states)},
        required=map(listed, args.required),
        forbidden=map(listed, args.forbidden),
        **{name: getattr(args, name) for name in same},
    )
    if args.output:
        found.model.save(args.output)
    if args.json:
        print_json(found.fields())
    else:
        print(found if args.output else layout_text(found.model.to_dict()))
    return 0
