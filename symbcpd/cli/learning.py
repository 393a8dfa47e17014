"""The commands `fit` and `learn`."""

import argparse
import warnings

import symbcpd
from symbcpd.cli.common import add_list, add_shared, assignment, chosen, emit, listed, names_in, print_json
from symbcpd.errors import Error, ModelWarning


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "fit":
        parser.set_defaults(run=_fit, writes="model")
        add_shared(parser, "model", "data", "--observed")
        add_list(parser, "--fixed", "NAME", "parameters, nodes or tables (such as S.initial) not to fit")
        add("--restarts", type=int, metavar="N", help="random starts, besides the model's values")
        add("--prior", type=float, metavar="N", help="the pseudo-count for each row of a table")
        add("--iterations", type=int, metavar="N", help="the most from each start (default 1000)")
        add("--seed", type=int, help="the seed of the starts and of any sampling (default 0)")
        add("--particles", type=int, metavar="N", help="how many, if the likelihood is estimated")
        add("--method", choices=["ekf", "ukf"], help="maximise this filter's estimate of the likelihood")
        add("-o", "--output", metavar="FILE", help="save the fitted model")
        return
    parser.set_defaults(run=_learn, writes="model")
    add_shared(parser, "data")
    add_list(parser, "--nodes", "NODE", "the columns to use (default: all)")
    add_list(parser, "--continuous", "NODE", "columns that are continuous, whatever they look like")
    add_list(parser, "--states", "NODE=A,B", "a column's states")
    add_list(parser, "--required", "PARENT,CHILD", "arcs that the network must have")
    add_list(parser, "--forbidden", "PARENT,CHILD", "arcs that it must not have")
    add("--dynamic", action=argparse.BooleanOptionalAction, help="rows are steps (default: with sequences)")
    add("--score", choices=["bic", "bdeu", "heldout"], default="bic", help="what is maximised (default bic)")
    add("--max-parents", type=int, metavar="N", help="the most parents of one node")
    add("--prior", type=float, default=1.0, help="the equivalent sample size of each table (default 1)")
    add("--restarts", type=int, default=16, metavar="N", help="restarts of the search (default 16)")
    add("--hidden", type=int, default=0, metavar="N", help="add up to N hidden nodes")
    add("--held-out", type=float, default=0.25, metavar="SHARE", help="rows to test those on (default 0.25)")
    add("--seed", type=int, default=0, help="the seed of the search (default 0)")
    add("-o", "--output", metavar="FILE", help="save the model, as .toml or .bif")


def _fit(args: argparse.Namespace) -> None:
    model = symbcpd.load(args.model)
    options = chosen(args, "restarts", "prior", "iterations", "seed", "particles", "method")
    observed, fixed = names_in(args.observed, model.nodes), names_in(args.fixed, model.nodes) or ()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the result shows its notes
        found = model.fit(args.data, observed=observed, fixed=fixed, **options)
    if args.output:
        found.model.save(args.output)
    emit(args, found.fields, found.blocks)


def _learn(args: argparse.Namespace) -> None:
    from symbcpd.formats.models import layout_text

    if args.output and not args.output.lower().endswith((".toml", ".bif")):
        raise Error(f"{args.output}: the result is a model. Name a .toml or .bif file.")
    options = chosen(
        args, "dynamic", "score", "max_parents", "prior", "restarts", "hidden", "held_out", "seed"
    )
    options |= {"required": map(listed, args.required), "forbidden": map(listed, args.forbidden)}
    states = {name: listed(labels) for name, labels in map(assignment, args.states)}
    continuous = dict.fromkeys(names_in(args.continuous) or ())
    found = symbcpd.learn(args.data, nodes=names_in(args.nodes), states=continuous | states, **options)
    if args.output:
        found.model.save(args.output)
    if args.json:
        print_json(found.fields())
    else:
        print(found if args.output else layout_text(found.model.to_dict()))
