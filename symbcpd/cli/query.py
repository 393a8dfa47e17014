"""The command `query`."""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from symbcpd.cli.common import assignment, listed
from symbcpd.cli.series import fields_of, kernel_for, wants_json, write_result
from symbcpd.errors import Error
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.network.graph import Network


_TUNING = {
    "samples": (int, "importance: how many to draw"),
    "seed": (int, "importance: what fixes the draws"),
    "components": (int, "loopy: the most Gaussians in a message"),
    "damping": (float, "loopy: the share of its last value that a message keeps"),
    "iterations": (int, "loopy: the most sweeps"),
    "tolerance": (float, "loopy: the change at which it stops"),
}


def register(commands: Any) -> None:
    summary = "posteriors in a static model, given evidence"
    query = commands.add_parser("query", help=summary, description=f"{summary.capitalize()}.")
    query.add_argument("model", metavar="MODEL", help="a model or network file, or an example's name")
    query.add_argument("nodes", metavar="NODE", nargs="*", help="default: all that are not given")
    several = {"nargs": "+", "action": "extend", "default": []}
    query.add_argument("--given", metavar="X=x", help="the evidence", **several)
    query.add_argument("--soft", metavar="X=a,b", help="a likelihood for each state of X", **several)
    query.add_argument("--data", metavar="FILE", help="the evidence of many cases, one in each row")
    query.add_argument(
        "--observed", metavar="NODE", nargs="+", action="extend", help="the nodes to take from it"
    )
    kind = query.add_mutually_exclusive_group()
    kind.add_argument("--joint", action="store_true", help="one table over all the NODEs")
    kind.add_argument("--explain", action="store_true", help="the most probable states of all other nodes")
    query.add_argument("--exact", action="store_true", help="compute in rationals and formulas")
    query.add_argument(
        "--method", help="elimination, mixtures, quadrature, importance or loopy; default: exact if feasible"
    )
    for name, (kind_of, meaning) in _TUNING.items():
        query.add_argument(f"--{name}", type=kind_of, metavar="N", help=meaning)
    query.add_argument("--backend", choices=["native", "numpy"], help="compiled code, or its twin")
    query.add_argument("-o", "--output", metavar="FILE", help="write a .csv, .tsv or .json file")
    query.set_defaults(run=_query, writes="result")


def _query(args: argparse.Namespace) -> int:
    if args.data and args.given:
        raise Error("--given and --data both give the evidence. Make each given node a column of the data.")
    if args.explain and (args.nodes or args.method):
        raise Error(
            "--explain is exact and covers all nodes that are not given. Leave out NODE and --method."
        )
    if args.joint and not args.nodes:
        raise Error("--joint has no nodes to join. Name them after the model.")
    kernel = kernel_for(args)
    network = kernel.network
    evidence = args.data or {
        name: _numbers(value) if network.node(name).size else value
        for name, value in _findings(args.given, network)
    }
    options: dict[str, Any] = {
        "soft": {name: _numbers(value) for name, value in _findings(args.soft, network)}
    }
    result: Any
    nodes = [name for text in args.nodes for name in ([text] if text in network.nodes else listed(text))]
    with waiting("Inferring"):
        if args.explain:
            result = kernel.explain(evidence, exact=args.exact, **options)
        else:
            targets = [tuple(nodes)] if args.joint else nodes or None
            options |= {name: getattr(args, name) for name in _TUNING}
            result = kernel.query(targets, evidence, exact=args.exact, method=args.method, **options)
    if wants_json(args):
        write_result(args, fields_of(result))
    else:
        write_result(args, str(result) if result.single and not args.output else result.columns())
    return 0


def _findings(texts: Sequence[str], network: "Network") -> Iterator[tuple[str, str]]:
    """Each X=x. One text may list several, though a state may hold commas and equals signs itself."""
    seen = set()
    for text in texts:
        parts = listed(text)
        several = parts and all(
            "=" in each and each.partition("=")[0].strip() in network.nodes for each in parts
        )
        for name, value in map(assignment, parts if several else [text]):
            if name in seen:
                raise Error(f"{name!r} is given twice. Keep one.")
            seen.add(name)
            yield name, value


def _numbers(text: str) -> list[str]:
    return listed(text.strip("[]"))
