"""The command `learn`."""

import argparse
from typing import Any

from symbcpd.cli.common import assignment, listed
from symbcpd.errors import Error


def register(commands: Any) -> None:
    summary = "learn a network's arcs, CPDs and hidden nodes from data"
    learn = commands.add_parser("learn", help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    learn.add_argument("data", metavar="DATA", help="a CSV, TSV or Parquet file")
    several = {"nargs": "+", "action": "extend", "default": []}
    learn.add_argument("--nodes", metavar="NODE", help="the columns to use (default: all)", **several)
    learn.add_argument("--continuous", metavar="NODE", help="columns of few numbers to take so", **several)
    learn.add_argument("--states", metavar="NODE=A,B", help="a column's labels, where in doubt", **several)
    learn.add_argument(
        "--dynamic", action=argparse.BooleanOptionalAction, help="default: if it has sequences"
    )
    learn.add_argument("--score", choices=["bic", "bdeu", "heldout"], default="bic")
    learn.add_argument("--required", metavar="PARENT,CHILD", help="arcs to have", **several)
    learn.add_argument("--forbidden", metavar="PARENT,CHILD", help="arcs not to have", **several)
    learn.add_argument("--max-parents", type=int, metavar="N")
    learn.add_argument("--prior", type=float, default=1.0, help="imagined cases in each table (default 1)")
    learn.add_argument("--restarts", type=int, default=16, metavar="N", help="default 16")
    learn.add_argument("--hidden", type=int, default=0, metavar="N", help="invent up to N hidden nodes")
    learn.add_argument(
        "--held-out",
        type=float,
        default=0.25,
        metavar="SHARE",
        help="of the rows, to test those on (default 0.25)",
    )
    learn.add_argument("--seed", type=int, default=0)
    learn.add_argument("-o", "--output", metavar="FILE", help="save the model, as .toml or .bif")
    learn.set_defaults(run=_learn, writes="model")


def _learn(args: argparse.Namespace) -> int:
    from symbcpd.api.learn import learn
    from symbcpd.formats.models import layout_text
    from symbcpd.formats.output import to_json

    if args.output and not args.output.lower().endswith((".toml", ".bif")):
        raise Error(f"{args.output}: the result is a model. Name a .toml or .bif file.")
    same = ("dynamic", "score", "max_parents", "prior", "restarts", "hidden", "held_out", "seed")
    found = learn(
        args.data,
        nodes=_names(args.nodes) or None,
        states=dict.fromkeys(_names(args.continuous))
        | {name: listed(labels) for name, labels in map(assignment, args.states)},
        required=map(listed, args.required),
        forbidden=map(listed, args.forbidden),
        **{name: getattr(args, name) for name in same},
    )
    if args.output:
        found.model.save(args.output)
    if args.json:
        print(to_json(found.fields()).decode())
    else:
        print(found if args.output else layout_text(found.model.to_dict()))
    return 0


def _names(texts: list[str]) -> list[str]:
    return [name for text in texts for name in listed(text)]
