"""The commands `report` and `examples`."""

import argparse

import symbcpd
from symbcpd.cli.common import add_list, add_shared, assignment, chosen, emit, names_in
from symbcpd.errors import Error


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "examples":
        parser.set_defaults(run=_examples)
        add("name", metavar="NAME", nargs="?", help="the example to print")
        add("--plot", metavar="FILE", help="draw battery, manoeuvre or volatility on simulated data")
        return
    parser.set_defaults(run=_report, writes="report")
    add_shared(parser, "model", nargs="?")
    add("-o", "--output", metavar="FILE", help="write .html, .md, .tex, .txt or .json")
    add_shared(parser, "--digits")
    add_list(parser, "--width", "W", "the sd of the UCPD's bumps; give several to compare them")
    add("--scale", choices=("peak", "mass"), default="peak", help="what the UCPD matches (default peak)")
    add("--coefficient", metavar="FORMULA", help='a factor to try in place of ours, such as "2.5*width"')
    add("--certify", action="store_true", help="enclose each divergence between proved bounds")
    add("--max-kl", metavar="KL", help="find the widest bump whose divergence is at most this")
    add("--tolerance", metavar="LEAK", help="the most leak at a safe width (default 1e-16)")
    add("--max-error", metavar="ERROR", help="find the widest bump that keeps every posterior within this")
    add("--min-probability", metavar="P", help="bound posteriors for evidence this probable (default 1e-6)")
    add("--steps", type=int, metavar="T", help="bound a dynamic model's posteriors over T steps (default 10)")
    add("--rows", type=int, default=16, metavar="N", help="table rows for each node; 0 for all (default 16)")
    for flag, metavar, meaning in (
        ("--node", "NAME", "report only on this node"),
        ("--given", "PARENT=VALUE", "show the nodes at this value of a parent"),
        ("--show", "PART", "add proofs (their steps), recursions or fitting"),
        ("--observed", "NODE", "a node that the recursions take as data"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")
    add("--data", metavar="FILE", help="add filtered and smoothed plots of this data")
    add("--seconds", type=float, default=60.0, help="the time limit for each divergence (default 60)")


def _report(args: argparse.Namespace) -> None:
    from symbcpd.api.display import ending_of

    if args.model is None and len(args.width) > 1:
        args.model = args.width.pop()  # `--width 0.5 MODEL`
    if args.model is None:
        raise Error("no model is named. Write `symbcpd report MODEL`; `symbcpd examples` lists some.")
    if args.output:
        ending_of(args.output)
    given: dict[str, list[str]] = {}
    for name, value in map(assignment, args.given):
        given.setdefault(name, []).append(value)
    model = symbcpd.load(args.model)
    options = chosen(args, "digits", "scale", "coefficient", "certify", "max_kl", "data", "seconds")
    options |= chosen(args, "tolerance", "max_error", "min_probability", "steps") | {
        "show": names_in(args.show)
    }
    options |= {"nodes": names_in(args.node, model.nodes), "observed": names_in(args.observed, model.nodes)}
    found = model.report(width=names_in(args.width), given=given, rows=args.rows or None, **options)
    if args.output:
        found.save(args.output)
    if args.json or not args.output:
        emit(args, found.to_dict, found.blocks)


def _examples(args: argparse.Namespace) -> None:
    from symbcpd.formats.models import example_paths
    from symbcpd.report.document import Code, DocumentTable

    if args.plot:
        symbcpd.plot_example(args.name or "", args.plot)
    elif args.name is None:
        titles = symbcpd.examples()
        table = DocumentTable(["Name", "Title"], [[Code(name), title] for name, title in titles.items()])
        emit(args, lambda: titles, lambda: [table])
    elif args.name not in example_paths():
        raise Error(f"there is no example {args.name!r}. Use one of {', '.join(example_paths())}.")
    elif args.json:
        emit(args, symbcpd.load(example_paths()[args.name]).to_dict, list)
    else:
        print(example_paths()[args.name].read_text(encoding="utf-8"), end="")
