"""Every path that a command will write, checked before its work starts."""

import argparse
import os
import tempfile
from os.path import expanduser
from pathlib import Path

from symbcpd.errors import Error

_INPUTS = ("model", "data", "inputs")
_BINARY = (".parquet", ".xls", ".xlsx", ".npy", ".npz", ".gz", ".zip")


def check_outputs(args: argparse.Namespace) -> None:
    """Refuse -o and --plot if they cannot be written, or would overwrite an input or a user's own file."""
    output, plot = getattr(args, "target", None) or getattr(args, "output", None), getattr(args, "plot", None)
    if args.command == "export":
        _check_folder(output or ".")
    elif output:
        _check_file(args, output)
    if plot:
        from symbcpd.api.display import check_picture

        _check_inputs(args, plot)
        if output and _is_same(output, plot):
            raise Error(f"{plot}: the plot would overwrite the result. Give -o and --plot different paths.")
        check_picture(plot)


def _check_file(args: argparse.Namespace, output: str) -> None:
    from symbcpd.formats.destinations import check_destination
    from symbcpd.formats.models import check_ending

    _check_inputs(args, output)
    if args.writes == "model":
        check_ending(output)
    elif Path(output).suffix.lower() in _BINARY:
        raise Error(f"{output}: results are written as text. Name a text file, such as .csv or .json.")
    check_destination(output, args.writes, any_model=args.command == "fit" and _is_same(args.model, output))


def _check_inputs(args: argparse.Namespace, output: str) -> None:
    for name in _INPUTS:
        is_update = name == "model" and args.command == "fit"
        source = getattr(args, name, None)
        if source and not is_update and _is_same(source, output) and os.path.isfile(expanduser(source)):
            raise Error(f"{output}: the result would overwrite an input. Choose another path.")


def _is_same(first: str, second: str) -> bool:
    first, second = expanduser(first), expanduser(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def _check_folder(folder: str) -> None:
    path = Path(expanduser(folder)).absolute()
    try:
        nearest = next(each for each in (path, *path.parents) if each.exists())
        tempfile.TemporaryDirectory(dir=nearest, prefix=".symbcpd-").cleanup()
    except OSError as error:
        raise Error(f"{folder}: cannot write there ({error.strerror}). Choose another folder.") from None
