"""The commands `kl` and `entropy`."""

import argparse
import json
import os
from typing import Any

from symbcpd.cli.common import allow_leading_minus
from symbcpd.divergence.result import METHODS, Divergence
from symbcpd.progress import waiting


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(run=_run)
    allow_leading_minus(parser)
    kinds = 'a distribution, such as "Gamma(2, 1)"' + ", or a model file" * (command == "kl")
    parser.add_argument("p", metavar="P", help=kinds)
    if command == "kl":
        parser.add_argument("q", metavar="Q", help="another of the same kind")
    parser.add_argument("--digits", type=int, default=30, help="significant digits (default 30)")
    parser.add_argument("--certify", action="store_true", help="give proved bounds")
    parser.add_argument("--method", choices=METHODS, default="arb", help="the arithmetic (default arb)")
    parser.add_argument("--seconds", type=float, default=60.0, help="the time limit (default 60)")


def _run(options: argparse.Namespace) -> int:
    from symbcpd.api.divergence import entropy, kl

    settings = {name: getattr(options, name) for name in ("digits", "certify", "method", "seconds")}
    with waiting("Integrating"):
        if "q" in options:
            found = kl(_operand(options.p), _operand(options.q), **settings)
        else:
            found = entropy(options.p, **settings)
    if options.json:
        print(json.dumps(found.fields()))
    else:
        # The value goes out alone and at once: the search for a closed form may take seconds more.
        print(found.text, flush=True)
        print(_details(found, options.certify))
    return 0


def _operand(text: str) -> Any:
    if not os.path.isfile(text):
        return text
    from symbcpd.api.model import load

    return load(text)


def _details(found: Divergence, certify: bool) -> str:
    fields = found.fields()
    shown = {"closed form": fields["expr"] if found.value is not None and not found.reason else None}
    shown |= {"for": ", ".join(fields["conditions"])}
    if found.value is not None and (certify or (found.reason and found.guarantee != "exact")):
        shown |= {"lower": fields["lower"], "upper": fields["upper"]}
    shown |= {"method": found.method, "guarantee": found.guarantee, "reason": found.reason}
    return "\n".join(f"{name}: {text}" for name, text in shown.items() if text)
