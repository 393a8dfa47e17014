"""The commands `report` and `examples`."""

import argparse

from symbcpd.cli.common import add_list, add_model, assignment, emit, names_in
from symbcpd.errors import Error


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "examples":
        parser.set_defaults(run=_examples)
        add("name", metavar="NAME", nargs="?", help="the example to print")
        add("--plot", metavar="FILE", help="draw battery, manoeuvre or volatility on simulated data")
        return
    parser.set_defaults(run=_report, writes="report")
    add_model(parser, nargs="?")
    add("-o", "--output", metavar="FILE", help="write .html, .md, .tex, .txt or .json")
    add("--digits", type=int, default=30, metavar="N", help="significant digits (default 30)")
    add_list(parser, "--width", "W", "the sd of the UCPD's bumps; give several to compare them")
    add("--scale", choices=("peak", "mass"), default="peak", help="what the UCPD matches (default peak)")
    add("--coefficient", metavar="FORMULA", help='a factor to try in place of ours, such as "2.5*width"')
    add("--certify", action="store_true", help="enclose each divergence between proved bounds")
    add("--max-kl", metavar="KL", help="find the widest bump whose divergence is at most this")
    add("--rows", type=int, default=16, metavar="N", help="table rows for each node; 0 for all (default 16)")
    for flag, metavar, meaning in (
        ("--node", "NAME", "report only on this node"),
        ("--given", "PARENT=VALUE", "show the nodes at this value of a parent"),
        ("--observed", "NODE", "a node that the recursions take as data"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")
    add("--data", metavar="FILE", help="add filtered and smoothed plots of this data")
    add("--seconds", type=float, default=60.0, help="the time limit for each divergence (default 60)")


def _report(options: argparse.Namespace) -> int:
    from symbcpd.api.model import load
    from symbcpd.api.report import ending_of

    if options.model is None and len(options.width) > 1:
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
        width=names_in(options.width),
        scale=options.scale,
        coefficient=options.coefficient,
        nodes=names_in(options.node, model.nodes),
        given=given,
        rows=options.rows or None,
        certify=options.certify,
        max_kl=options.max_kl,
        observed=names_in(options.observed, model.nodes),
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
