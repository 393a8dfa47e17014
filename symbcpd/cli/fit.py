"""The command `fit`."""

import argparse
import warnings

from symbcpd.cli.common import add_data, add_list, add_model, add_observed, emit, names_in
from symbcpd.errors import ModelWarning


def configure(parser: argparse.ArgumentParser, _: str) -> None:
    parser.set_defaults(run=_fit, writes="model")
    add_model(parser)
    add_data(parser)
    add_observed(parser)
    add_list(parser, "--fixed", "NAME", "parameters, nodes or tables (such as S.initial) not to fit")
    parser.add_argument("--restarts", type=int, metavar="N", help="random starts, besides the model's values")
    parser.add_argument("--prior", type=float, metavar="N", help="the pseudo-count for each row of a table")
    parser.add_argument("--iterations", type=int, metavar="N", help="the most from each start (default 1000)")
    parser.add_argument("--seed", type=int, help="the seed of the starts and of any sampling (default 0)")
    parser.add_argument("--particles", type=int, metavar="N", help="how many, if the likelihood is estimated")
    parser.add_argument("-o", "--output", metavar="FILE", help="save the fitted model")


def _fit(args: argparse.Namespace) -> int:
    from symbcpd.api.model import load

    model = load(args.model)
    options = {name: getattr(args, name) for name in ("restarts", "prior", "iterations", "seed", "particles")}
    options |= {name: names_in(getattr(args, name), model.nodes) for name in ("observed", "fixed")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the result shows its notes
        found = model.fit(args.data, **{name: value for name, value in options.items() if value is not None})
    if args.output:
        found.model.save(args.output)
    emit(args, found.fields, found.blocks)
    return 0
