"""The commands `report` and `examples`."""

import argparse
from typing import Any

from symbcpd.cli.common import assignment, emit, listed, node_names
from symbcpd.errors import Error


def register(commands: Any) -> None:
    report = commands.add_parser("report", help="each node's CPD, UCPD, coefficient and divergence")
    report.add_argument("model", metavar="MODEL", nargs="?", help="a model file, or an example's name")
    report.add_argument("-o", "--output", metavar="FILE", help="write .html, .md, .tex, .txt or .json")
    report.add_argument("--digits", type=int, default=30, metavar="N", help="significant digits (30)")
    report.add_argument(
        "--width", nargs="+", action="extend", metavar="W", help="the bumps' sd; several sweep"
    )
    report.add_argument(
        "--scale", choices=("peak", "mass"), default="peak", help="what the UCPD matches (peak)"
    )
    report.add_argument("--coefficient", metavar="FORMULA", help='another factor, such as "2.5*width"')
    report.add_argument(
        "--certify", action="store_true", help="enclose each divergence between proved bounds"
    )
    report.add_argument(
        "--max-kl", metavar="KL", help="find the widest bump whose divergence is at most this"
    )
    report.add_argument("--node", action="append", metavar="NAME", help="only this node; may be repeated")
    report.add_argument(
        "--given", action="append", default=[], metavar="PARENT=VALUE", help="may be repeated"
    )
    report.add_argument(
        "--rows", type=int, default=16, metavar="N", help="rows shown for each node; 0 for all (16)"
    )
    report.add_argument(
        "--observed", action="append", metavar="NODE", help="for the recursions; may be repeated"
    )
    report.add_argument("--data", metavar="FILE", help="add filtered and smoothed plots of this data")
    report.add_argument("--seconds", type=float, default=60.0, help="the time allowed for each figure (60)")
    report.set_defaults(run=_report, writes="report")

    examples = commands.add_parser("examples", help="list the shipped models, or print one")
    examples.add_argument("name", metavar="NAME", nargs="?")
    examples.add_argument("--plot", metavar="FILE", help="draw battery, manoeuvre or volatility at work")
    examples.set_defaults(run=_examples)


def _report(options: argparse.Namespace) -> int:
    from symbcpd.api.model import load
    from symbcpd.api.report import ending_of

    if options.model is None and len(options.width or ()) > 1:
        options.model = options.width.pop()  # `--width 0.5 MODEL`
    if options.model is None:
        raise Error("no model is named. Write `symbcpd report MODEL`; `symbcpd examples` lists some.")
    if options.output:
        ending_of(options.output)
    given: dict[str, list[str]] = {}
    for pair in options.given:
        name, value = assignment(pair)
        given.setdefault(name, []).append(value)
    model = load(options.model)
    found = model.report(
        digits=options.digits,
        width=options.width and [width for text in options.width for width in listed(text)],
        scale=options.scale,
        coefficient=options.coefficient,
        nodes=node_names(options.node, model),
        given=given,
        rows=options.rows or None,
        certify=options.certify,
        max_kl=options.max_kl,
        observed=node_names(options.observed, model),
        data=options.data,
        seconds=options.seconds,
    )
    if options.output:
        found.save(options.output)
    if options.json or not options.output:
        emit(options, found.to_dict, found.blocks)
    return 0


def _examples(options: argparse.Namespace) -> int:
    from symbcpd.api.model import examples, load
    from symbcpd.formats.models import example_paths
    from symbcpd.report.document import Code, DocumentTable

    if options.plot:
        from symbcpd.api.showcase import plot_example

        plot_example(options.name or "", options.plot)
    elif options.name is None:
        titles = examples()
        emit(
            options,
            lambda: titles,
            lambda: [DocumentTable(["Name", "Title"], [[Code(n), t] for n, t in titles.items()])],
        )
    elif options.name not in example_paths():
        raise Error(f"there is no example {options.name!r}. Use one of {', '.join(example_paths())}.")
    elif options.json:
        emit(options, load(example_paths()[options.name]).to_dict, list)
    else:
        print(example_paths()[options.name].read_text(encoding="utf-8"), end="")
    return 0
