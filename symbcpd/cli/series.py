"""The commands that take a model and data, or make data: one for each method of `Kernel`."""

import argparse
import math
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symbcpd.cli.common import node_names
from symbcpd.errors import Error
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.api.kernel import Kernel
    from symbcpd.formats.output import Block

_SUMMARIES = {
    "loglik": "the log-likelihood of the data",
    "filter": "each hidden node's distribution given the rows so far",
    "smooth": "each hidden node's distribution given all rows",
    "viterbi": "the most probable joint path of the hidden nodes",
    "predict": "each node's distribution in the rows after the data",
    "sample": "draw data from the model",
}
_OPTIONS = ("exact", "lag", "steps", "inputs", "particles", "seed", "components")
_FACTS = ("loglik", "log_joint", "guarantee", "stderr", "method", "observed", "lengths")


def register(commands: Any) -> None:
    for name, summary in _SUMMARIES.items():
        parser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        parser.set_defaults(run=_sample if name == "sample" else _infer, method=name)
        parser.set_defaults(writes="sample" if name == "sample" else "result")
        parser.add_argument("model", metavar="MODEL", help="a model file, or an example's name")
        if name == "sample":
            rows = parser.add_mutually_exclusive_group(required=True)
            rows.add_argument("rows", metavar="STEPS", nargs="?", type=int, help="the rows in each sequence")
            rows.add_argument("-n", "--steps", type=int, help="the same, as an option")
            parser.add_argument("--sequences", type=int, default=1, metavar="N", help="how many (default 1)")
            parser.add_argument("--seed", type=int, help="the same seed gives the same sample")
        else:
            parser.add_argument("data", metavar="DATA", help="a CSV, TSV or Parquet file")
            parser.add_argument(
                "--observed",
                nargs="+",
                action="extend",
                metavar="NODE",
                help="the nodes to take from the data (default: all that it has)",
            )
            parser.add_argument("--exact", action="store_true", help="compute in rationals and formulas")
        if name not in ("viterbi", "sample"):
            parser.add_argument(
                "--particles", type=int, metavar="N", help="estimate with this many particles"
            )
            parser.add_argument("--seed", type=int, help="the same seed gives the same estimate")
            parser.add_argument("--components", type=int, metavar="K", help="estimate by a Gaussian mixture")
        if name not in ("loglik", "sample"):
            parser.add_argument("--plot", metavar="FILE", help="also draw the result, as .png, .svg or .pdf")
        if name == "smooth":
            parser.add_argument("--lag", type=int, metavar="K", help="use only K rows after each")
        if name == "predict":
            parser.add_argument("--steps", type=int, default=1, help="how many rows ahead (default 1)")
        if name in ("predict", "sample"):
            parser.add_argument("--inputs", metavar="FILE", help="the input nodes' values in the new rows")
        parser.add_argument("--backend", choices=["native", "numpy"], help="compiled code, or its twin")
        parser.add_argument("-o", "--output", metavar="FILE", help="write a .csv, .tsv or .json file")


def _infer(args: argparse.Namespace) -> int:
    from symbcpd.formats.data import read

    kernel = kernel_for(args)
    data = read(kernel.network, args.data, observed=kernel.observed)
    options = {name: getattr(args, name) for name in _OPTIONS if name in args}
    with waiting("Inferring"):
        result = getattr(kernel, args.method)(data, **options)
    if getattr(args, "plot", None):
        result.plot(args.plot)
    if args.method == "loglik":
        facts = {"loglik": result, "guarantee": "exact", "stderr": 0.0, "observed": list(data.columns)}
        facts |= {name: getattr(result, name) for name in (*_FACTS, "ess") if hasattr(result, name)}
        write_result(args, facts if wants_json(args) else str(result))
    elif wants_json(args):
        write_result(args, fields_of(result, data.labels))
    elif not result:
        raise Error(
            f"{args.data} leaves no node hidden, so there is nothing to infer. "
            "Name the nodes to take from it with --observed."
        )
    else:
        write_result(args, result.columns())
    if getattr(result, "guarantee", "exact") != "exact" and not wants_json(args):
        error = getattr(result, "loglik", result).stderr
        known = f" The log-likelihood's standard error is {error:.2g}." if math.isfinite(error) else ""
        print(f"This is an estimate.{known}", file=sys.stderr)
    return 0


def _sample(args: argparse.Namespace) -> int:
    from symbcpd.api.tabular import node_columns

    steps = args.steps if args.rows is None else args.rows
    kernel = kernel_for(args)
    with waiting("Sampling"):
        columns = kernel.sample(steps, sequences=args.sequences, seed=args.seed, inputs=args.inputs)
    write_result(args, columns if wants_json(args) else list(node_columns(columns)))
    return 0


def kernel_for(args: argparse.Namespace) -> "Kernel":
    from symbcpd.api.model import load

    model = load(args.model)
    return model.compile(node_names(getattr(args, "observed", None), model), backend=args.backend)


def _suffix(args: argparse.Namespace) -> str:
    return Path(args.output or "").suffix.lower()


def wants_json(args: argparse.Namespace) -> bool:
    return bool(args.json) or _suffix(args) == ".json"


def write_result(args: argparse.Namespace, content: "str | Mapping[str, Any] | list[Block]") -> None:
    from symbcpd.formats.output import replacing, to_json, write_csv

    with replacing(args.output, args.writes) if args.output else nullcontext(sys.stdout.buffer) as file:
        if isinstance(content, list):
            write_csv(file, content, "\t" if _suffix(args) == ".tsv" else ",")
        else:
            file.write(content.encode() if isinstance(content, str) else to_json(content))
            file.write(b"\n")


def fields_of(result: Mapping[Any, Any], sequences: Any = None) -> dict[str, Any]:
    """Nodes and attributes side by side. An attribute gives way to a node of its name."""
    from symbcpd.api.query import heading
    from symbcpd.symbolic.writing import unused_name

    fields = {
        heading(name): found.fields() if hasattr(found, "fields") else found for name, found in result.items()
    }
    facts = {name: getattr(result, name) for name in _FACTS if hasattr(result, name)}
    facts |= getattr(result, "facts", {})
    for name, value in (facts | ({"sequences": sequences} if sequences else {})).items():
        fields[unused_name(name, fields)] = value
    return fields
