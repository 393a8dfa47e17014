"""The `symbcpd` command: its subcommands, the checks before one runs, and the exit status of each ending."""

import argparse
import atexit
import gc
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import product
from os.path import expanduser
from pathlib import Path
from typing import TextIO

from symbcpd.errors import Error

COMMANDS = {  # Each command's module in this folder, and its summary.
    "report": ("report", "show each node's UCPD, its error, and whether its width is safe"),
    "examples": ("report", "list the example models, or print one"),
    "prove": (
        "proofs",
        "prove or refute a claim or a file of claims, or that a model's CPDs are distributions",
    ),
    "evaluate": ("proofs", "give an integral or a sum in closed form with a proof, or else enclosed digits"),
    "normalise": ("proofs", "derive and prove a normalising coefficient"),
    "verify": ("verify", "check a certificate again, without any search"),
    "kl": ("divergence", "compute KL(P || Q) or another divergence, to any number of digits"),
    "compare": (
        "comparison",
        "compute a matrix of divergences, for several distributions or a file of pairs",
    ),
    "entropy": ("divergence", "compute the entropy of a distribution, to any number of digits"),
    "loglik": ("series", "compute the log-likelihood of the data"),
    "filter": ("series", "infer each hidden node at each step, given the data so far"),
    "smooth": ("series", "infer each hidden node at each step, given all the data"),
    "viterbi": ("series", "find the most probable joint path of the hidden nodes"),
    "predict": ("series", "infer each node at the steps after the data"),
    "sample": ("series", "draw data from a model"),
    "fit": ("learning", "learn a model's tables and parameters from data"),
    "query": ("query", "compute posteriors in a static model, given evidence"),
    "learn": ("learning", "learn a network's arcs, CPDs and hidden nodes from data"),
    "export": ("export", "write the recursions, or a node's CPD or UCPD, as source code"),
    "convert": ("export", "save a model, or another tool's network, as TOML or BIF"),
}

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_WITH_VERDICTS = ("prove", "evaluate", "verify")
BAD_INPUT, FAILED, INTERRUPTED, PIPE_CLOSED = 2, 4, 130, 141
_BINARY = (".parquet", ".xls", ".xlsx", ".npy", ".npz", ".gz", ".zip")


def parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """A parser for these arguments. Only the command that they name is imported, so that --help is quick."""
    whole = argparse.ArgumentParser(
        prog="symbcpd",
        description="Proved coefficients, exact divergences and compiled kernels for Bayesian networks.",
        epilog="Exit status: 0 done or proved, 1 refuted or failed verification, 2 bad input, 3 undecided, "
        "4 a failure of the system or of symbcpd.",
    )
    may_ask = any(word.startswith("--v") for word in arguments)  # Looking the version up is slow.
    version = import_module("importlib.metadata").version("symbcpd") if may_ask else ""
    whole.add_argument("--version", action="version", version=f"symbcpd {version}", help="print the version")
    commands = whole.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    chosen = next((word for word in arguments if word in COMMANDS), None)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            import_module(f"symbcpd.cli.{module}").configure(command, name)
            command.add_argument("--json", action="store_true", help="print the result as JSON")
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and return its exit status."""
    if arguments is None:
        # Searching SymPy's objects for garbage, as they are imported and again at exit, would take a quarter
        # of a short command's time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    options = argparse.Namespace(command=None)
    try:
        try:
            parser(sys.argv[1:] if arguments is None else arguments).parse_args(arguments, options)
            return _run(options)
        finally:
            sys.stdout.flush()
    except Error as error:
        _say(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        if arguments is None:
            os._exit(INTERRUPTED)  # An ordinary exit would wait for a compiler that is still at work.
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants; but 0 must not stand for "proved".
        _drop_unwritten(sys.stdout)
        return PIPE_CLOSED if options.command in _WITH_VERDICTS else 0
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _say(f"error: {_failure(error)}")
        _drop_unwritten(sys.stdout)
        return FAILED
    finally:
        _drop_unwritten(sys.stderr)


def _run(options: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.set_int_max_str_digits(0)  # exact results grow with the data
    _check_outputs(options)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        return options.run(options) or 0


def _failure(error: Exception) -> str:
    if sys.stdout is None:
        return "standard output is closed. Send it to a file or a pipe."
    if isinstance(error, OSError):
        place = error.filename or "the output is incomplete"
        return f"{place}: {error.strerror or error}. Put that right, and run the command again."
    if isinstance(error, MemoryError):
        return "there is not enough memory. Try fewer rows or a smaller model."
    return (
        f"symbcpd failed, and gives no result ({type(error).__name__}: {error!s:.300}). This is a bug; "
        "please report it, with the traceback that PYTHONDEVMODE=1 shows."
    )


def _say(message: str) -> None:
    with suppress(OSError):
        print(message, file=sys.stderr)


def _drop_unwritten(stream: TextIO) -> None:
    """Discard output that cannot be written. Python would try again at exit, and then change the status."""
    try:
        if stream is not None:
            stream.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _check_outputs(args: argparse.Namespace) -> None:
    """Refuse -o and --plot if they cannot be written, or would overwrite an input or a user's own file."""
    given = vars(args)
    output, plot = given.get("target") or given.get("output"), given.get("plot")
    if args.command == "export":
        _check_folder(output or ".")
        return
    # `fit` may save a model over the file that it came from.
    inputs = [given.get("data"), given.get("inputs"), args.command != "fit" and given.get("model")]
    inputs += given["given"] if args.command == "compare" else []
    for path, source in product(filter(None, (output, plot)), filter(None, inputs)):
        if _is_same(source, path) and os.path.isfile(expanduser(source)):
            raise Error(f"{path}: the result would overwrite an input. Choose another path.")
    if output:
        from symbcpd.formats.models import check_ending
        from symbcpd.formats.output import check_destination

        if args.writes == "model":
            check_ending(output)
        elif Path(output).suffix.lower() in _BINARY:
            raise Error(f"{output}: results are written as text. Name a text file, such as .csv or .json.")
        is_update = args.command == "fit" and _is_same(args.model, output)
        check_destination(output, args.writes, any_model=is_update)
    if plot:
        from symbcpd.api.display import check_picture

        if output and _is_same(output, plot):
            raise Error(f"{plot}: the plot would overwrite the result. Give -o and --plot different paths.")
        check_picture(plot)


def _check_folder(folder: str) -> None:
    path = Path(expanduser(folder)).absolute()
    try:
        nearest = next(each for each in (path, *path.parents) if each.exists())
        tempfile.TemporaryDirectory(dir=nearest, prefix=".symbcpd-").cleanup()
    except OSError as error:
        raise Error(f"{folder}: cannot write there ({error.strerror}). Choose another folder.") from None


def _is_same(first: str, second: str) -> bool:
    first, second = expanduser(first), expanduser(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
