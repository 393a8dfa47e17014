"""The commands that take a model and data, or make data: one for each method of `Kernel`."""

import argparse
import io
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import symbcpd
from symbcpd.cli.common import add_shared, chosen, names_in
from symbcpd.errors import Error
from symbcpd.inference.dispatch import ESTIMATORS
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.formats.output import ColumnGroup

_OPTIONS = ("exact", "lag", "steps", "inputs", "particles", "seed", "components", "method")
_FACTS = ("loglik", "log_joint", "guarantee", "stderr", "method", "observed", "lengths")


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    add_shared(parser, "model")
    if command == "sample":
        parser.set_defaults(run=_sample, writes="sample")
        length = parser.add_mutually_exclusive_group(required=True)
        length.add_argument("length", metavar="STEPS", nargs="?", type=int, help="the steps in each sequence")
        length.add_argument("-n", "--steps", type=int, help="the same, as an option")
        add("--sequences", type=int, default=1, metavar="N", help="the number of sequences (default 1)")
        add("--seed", type=int, help="the same seed gives the same sample")
    else:
        parser.set_defaults(run=_infer, writes="result")
        add_shared(parser, "data", "--observed", "--exact")
    if command not in ("viterbi", "sample"):
        add("--method", choices=list(ESTIMATORS), help="estimate by this method (default: exact if feasible)")
        add("--particles", type=int, metavar="N", help="estimate with this many particles")
        add("--components", type=int, metavar="K", help="estimate with a mixture of K Gaussians")
        add("--seed", type=int, help="the same seed gives the same estimate")
    if command not in ("loglik", "sample"):
        add("--plot", metavar="FILE", help="also draw the result, as .png, .svg or .pdf")
    if command == "smooth":
        add("--lag", type=int, metavar="K", help="fixed-lag smoothing: use only the next K steps")
    if command == "predict":
        add("--steps", type=int, default=1, help="how many steps ahead (default 1)")
    if command in ("predict", "sample"):
        add("--inputs", metavar="FILE", help="the input nodes' values at the new steps")
    add_backend_and_output(parser)


def add_backend_and_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=["native", "numpy"], help="run compiled code, or NumPy")
    parser.add_argument("-o", "--output", metavar="FILE", help="write a .csv, .tsv or .json file")


def _infer(args: argparse.Namespace) -> None:
    from symbcpd.formats.data import read

    if (kernel := kernel_for(args)) is None:
        return
    data = read(kernel.network, args.data, observed=kernel.observed)
    options = chosen(args, *_OPTIONS)
    with waiting("Inferring"):
        result = getattr(kernel, args.command)(data, **options)
    show_inferred(args, result, list(data.columns), data.labels)


def show_inferred(args: argparse.Namespace, result: Any, observed: list[str] | None, labels: Any) -> None:
    """Print or save what a command found, for the sequences with these `labels`."""
    if getattr(args, "plot", None):
        result.plot(args.plot)
    if args.command == "loglik":
        facts = {"loglik": result, "guarantee": "exact", "stderr": 0.0}
        facts |= {} if observed is None else {"observed": observed}
        facts |= {name: getattr(result, name) for name in (*_FACTS, "ess") if hasattr(result, name)}
        facts |= _by_sequence(result) | ({"sequences": labels} if labels else {})
        write_result(args, facts if wants_json(args) else str(result))
    elif wants_json(args):
        write_result(args, fields_of(result, labels))
    elif not result:
        fix = "Name the nodes to take from it with --observed."
        raise Error(f"{args.data} leaves no node hidden, so there is nothing to infer. {fix}")
    else:
        write_result(args, result.columns())
    if getattr(result, "guarantee", "exact") != "exact" and not wants_json(args):
        error = getattr(result, "loglik", result).stderr
        known = f" The log-likelihood's standard error is {error:.2g}." if math.isfinite(error) else ""
        print(f"This is an estimate.{known}", file=sys.stderr)


def _by_sequence(result: Any) -> dict[str, Any]:
    logliks = None if hasattr(result, "single") else getattr(result, "logliks", None)
    return {"logliks": logliks} if logliks is not None and len(logliks) > 1 else {}


def _sample(args: argparse.Namespace) -> None:
    from symbcpd.api.display import node_columns

    steps = args.steps if args.length is None else args.length
    if (kernel := kernel_for(args)) is None:
        return
    columns = kernel.sample(steps, sequences=args.sequences, seed=args.seed, inputs=args.inputs)
    write_result(args, columns if wants_json(args) else list(node_columns(columns)))


def kernel_for(args: argparse.Namespace) -> "symbcpd.Kernel | None":
    """The command's model, compiled for its observed nodes and backend.

    A model with plates has no kernel: its command is run here, and the result is None.
    """
    model = symbcpd.load(args.model)
    if model.network.plates and args.command != "viterbi":
        from symbcpd.cli.plates import run

        run(args, model)
        return None
    return model.compile(names_in(getattr(args, "observed", ()), model.nodes), backend=args.backend)


def wants_json(args: argparse.Namespace) -> bool:
    return bool(args.json) or (args.output or "").lower().endswith(".json")


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    """For bytes. In a notebook, or under `redirect_stdout`, the stream takes only text."""
    if hasattr(sys.stdout, "buffer"):
        yield sys.stdout.buffer
    else:
        yield (kept := io.BytesIO())
        sys.stdout.write(kept.getvalue().decode())


def write_result(args: argparse.Namespace, content: "str | Mapping[str, Any] | list[ColumnGroup]") -> None:
    """Write text, a mapping as JSON or columns as CSV, to -o or else to standard output."""
    from symbcpd.formats.output import replacing, to_json, write_csv

    with replacing(args.output, args.writes) if args.output else _standard_output() as file:
        if isinstance(content, list):
            write_csv(file, content, "\t" if (args.output or "").lower().endswith(".tsv") else ",")
        else:
            file.write((content.encode() if isinstance(content, str) else to_json(content)) + b"\n")


def fields_of(result: Mapping[Any, Any], sequences: Any = None) -> dict[str, Any]:
    """A result's nodes and attributes, for JSON. An attribute that has a node's name gets an underscore."""
    from symbcpd.api.query import heading
    from symbcpd.symbolic.writing import unused_name

    fields = {
        heading(key): each.fields() if hasattr(each, "fields") else each for key, each in result.items()
    }
    facts = {name: getattr(result, name) for name in _FACTS if hasattr(result, name)} | _by_sequence(result)
    facts |= getattr(result, "facts", {}) | (
        {"index": index} if (index := getattr(result, "index", {})) else {}
    )
    for name, value in (facts | ({"sequences": sequences} if sequences else {})).items():
        fields[unused_name(name, fields)] = value
    return fields
