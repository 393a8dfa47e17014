"""The command `compare`."""

import argparse
import os

import symbcpd
from symbcpd.cli.common import add_shared, allow_leading_minus, chosen, emit, names_in


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(run=_run, writes="report")
    allow_leading_minus(parser)
    add = parser.add_argument
    add(
        "given",
        metavar="P",
        nargs="+",
        help="distributions or model files; or one file of distributions or pairs",
    )
    add("-o", "--output", metavar="FILE", help="write .html, .md, .tex, .txt, .json or .csv")
    measures = "kl, renyi, jensen-shannon, hellinger, total-variation or cross-entropy"
    add("--measure", action="append", default=[], metavar="NAME", help=f"{measures}; may be repeated")
    add("--order", metavar="A", help="the order of Renyi's divergence, from 0 to inf")
    add_shared(parser, "--digits")
    add("--bits", action="store_true", help="give them in bits, not nats")
    add("--certify", action="store_true", help="give proved bounds")
    add("--seconds", type=float, default=60.0, help="the time limit for each pair (default 60)")


def _run(args: argparse.Namespace) -> None:
    from symbcpd.api.display import ending_of

    if args.output:
        ending_of(args.output, symbcpd.DivergenceReport)
    given = args.given[0]
    if len(args.given) > 1 or ("(" in given and not os.path.exists(given)):
        given = [symbcpd.load(text) if os.path.isfile(text) else text for text in args.given]
    options = chosen(args, "digits", "certify", "order", "seconds")
    options["unit"] = "bits" if args.bits else "nats"
    found = symbcpd.compare(given, names_in(args.measure), **options)
    if args.output:
        found.save(args.output)
    if args.json or not args.output:
        emit(args, found.to_dict, found.blocks)
