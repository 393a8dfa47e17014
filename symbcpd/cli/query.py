"""The command `query`."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from symbcpd.cli.common import add_list, add_shared, assignment, chosen, listed, names_in
from symbcpd.cli.series import add_backend_and_output, fields_of, kernel_for, wants_json, write_result
from symbcpd.errors import Error
from symbcpd.inference.hybrid.options import METHODS
from symbcpd.network.graph import Network
from symbcpd.progress import waiting

_TUNING = {
    "samples": (int, "importance: the number of samples"),
    "seed": (int, "importance: the seed"),
    "components": (int, "loopy: the most Gaussians in a message"),
    "damping": (float, "loopy: the share of its last value that a message keeps"),
    "iterations": (int, "loopy: the most iterations"),
    "tolerance": (float, "loopy: the change at which it stops"),
}


def configure(parser: argparse.ArgumentParser, _: str) -> None:
    parser.set_defaults(run=_query, writes="result")
    add_shared(parser, "model")
    parser.add_argument("nodes", metavar="NODE", nargs="*", help="the nodes to infer (default: all hidden)")
    add_list(parser, "--given", "X=x", "the evidence")
    add_list(parser, "--soft", "X=a,b", "soft evidence: a likelihood for each state of X")
    parser.add_argument("--data", metavar="FILE", help="the evidence of many cases, one in each row")
    add_shared(parser, "--observed", "--exact")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--joint", action="store_true", help="one table over all the NODEs")
    kind.add_argument("--explain", action="store_true", help="the most probable states of all hidden nodes")
    parser.add_argument("--method", help=f"{', '.join(METHODS)} (default: an exact one if feasible)")
    for name, (number_type, meaning) in _TUNING.items():
        parser.add_argument(f"--{name}", type=number_type, metavar="N", help=meaning)
    add_backend_and_output(parser)


def _query(args: argparse.Namespace) -> None:
    if args.data and args.given:
        raise Error("--given and --data both give the evidence. Make each given node a column of the data.")
    if args.explain and (args.nodes or args.method):
        raise Error("--explain is exact and covers every node not given. Leave out NODE and --method.")
    if args.joint and not args.nodes:
        raise Error("--joint has no nodes to join. Name them after the model.")
    if (kernel := kernel_for(args)) is None:
        return
    network = kernel.network
    given = _findings(args.given, network)
    evidence = args.data or {
        name: _numbers(text) if network.node(name).size else text for name, text in given
    }
    soft = {name: _numbers(text) for name, text in _findings(args.soft, network)}
    nodes = names_in(args.nodes, network.nodes) or []
    with waiting("Inferring"):
        if args.explain:
            result: Any = kernel.explain(evidence, soft=soft, exact=args.exact)
        else:
            targets = [tuple(nodes)] if args.joint else nodes or None
            result = kernel.query(targets, evidence, soft=soft, **chosen(args, "exact", "method", *_TUNING))
    if wants_json(args):
        write_result(args, fields_of(result))
    else:
        write_result(args, str(result) if result.single and not args.output else result.columns())


def _findings(texts: Sequence[str], network: Network) -> Iterator[tuple[str, str]]:
    """Each X=x. One text may list several, though a state may hold commas and equals signs itself."""
    seen = set()
    for text in texts:
        parts = listed(text)
        are_findings = all("=" in part and part.partition("=")[0].strip() in network.nodes for part in parts)
        for name, value in map(assignment, parts if parts and are_findings else [text]):
            if name in seen:
                raise Error(f"{name!r} is given twice. Keep one.")
            seen.add(name)
            yield name, value


def _numbers(text: str) -> list[str]:
    return listed(text.strip("[]"))
