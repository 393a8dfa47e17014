"""The commands that ask or sample a model with plates."""

import argparse
import sys
from typing import Any

from symbcpd.api.display import node_columns
from symbcpd.api.plates.model import QUERYING
from symbcpd.cli.common import chosen, names_in
from symbcpd.cli.series import fields_of, show_inferred, wants_json, write_result
from symbcpd.errors import Error


def run(args: argparse.Namespace, model: Any) -> None:
    if args.command == "sample":
        _sample(args, model)
        return
    if any(getattr(args, name, None) for name in ("given", "soft", "joint", "explain")):
        raise Error("a model with plates takes its evidence from --data, and has no --joint or --explain.")
    options = chosen(args, "particles", *QUERYING) | {"observed": names_in(args.observed, model.nodes)}
    if args.command != "query" and (model.dynamic or args.command != "loglik"):
        result = getattr(model, args.command)(args.data, **options | chosen(args, "lag", "steps", "inputs"))
        show_inferred(args, result, None, None)
        return
    nodes = names_in(args.nodes, model.nodes) if args.command == "query" else []
    result = model.query(nodes, args.data, **options)
    if wants_json(args):
        write_result(args, fields_of(result) | {"stderr": getattr(result.loglik, "stderr", 0.0)})
        return
    if args.command == "query" and not result:
        raise Error(f"{args.data} has a column for every node. Name the nodes to infer after the model.")
    write_result(args, result.columns() if args.command == "query" else str(result.loglik))
    if result.guarantee != "exact":
        error = result.loglik.stderr
        print(f"This is an estimate. The log-likelihood's standard error is {error:.2g}.", file=sys.stderr)


def _sample(args: argparse.Namespace, model: Any) -> None:
    steps = args.steps if args.length is None else args.length
    if (steps != 1 and not model.dynamic) or args.sequences != 1:
        raise Error(
            "a model with plates is drawn once. Give the members with --inputs; if static, 1 for STEPS."
        )
    tables = model.sample(steps, inputs=args.inputs, seed=args.seed, backend=args.backend)
    if not wants_json(args) and any(isinstance(each, dict) for each in tables.values()):
        raise Error("this sample has a table for each plate, which one CSV file cannot hold. Add --json.")
    write_result(args, tables if wants_json(args) else list(node_columns(tables)))
