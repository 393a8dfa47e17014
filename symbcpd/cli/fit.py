"""The command that learns a model's values from data."""

import argparse
import warnings
from typing import Any

from symbcpd.cli.common import emit, listed
from symbcpd.errors import ModelWarning


def register(commands: Any) -> None:
    summary = "learn the model's tables and parameters from data"
    parser = commands.add_parser("fit", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=_fit, writes="model")
    parser.add_argument("model", metavar="MODEL", help="a model file, or an example's name")
    parser.add_argument("data", metavar="DATA", help="a CSV, TSV or Parquet file")
    parser.add_argument("-o", "--output", metavar="FILE", help="save the fitted model")
    names = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    parser.add_argument(
        "--observed", help="the nodes to take from the data (default: all that it has)", **names
    )
    parser.add_argument(
        "--fixed", help="parameters, nodes or tables (as S.initial) to leave as they are", **names
    )
    parser.add_argument("--restarts", type=int, metavar="N", help="starts besides the model's own values")
    parser.add_argument("--prior", type=float, metavar="N", help="imaginary cases for each row of a table")
    parser.add_argument("--iterations", type=int, metavar="N", help="the most from each start (default 1000)")
    parser.add_argument("--seed", type=int, help="for the starts and any draws (default 0)")
    parser.add_argument("--particles", type=int, metavar="N", help="where the likelihood must be estimated")


def _fit(args: argparse.Namespace) -> int:
    from symbcpd.api.model import load

    model = load(args.model)
    options = {name: getattr(args, name) for name in ("restarts", "prior", "iterations", "seed", "particles")}
    for name in ("observed", "fixed"):
        given = getattr(args, name) or ()
        options[name] = [
            part for each in given for part in ([each] if each in model.nodes else listed(each))
        ] or None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the result shows its notes
        found = model.fit(args.data, **{name: value for name, value in options.items() if value is not None})
    if args.output:
        found.model.save(args.output)
    emit(args, found.fields, found.blocks)
    return 0
