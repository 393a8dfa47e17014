"""The commands `kl` and `entropy`."""

import argparse
import json
import os
from typing import TYPE_CHECKING, Any

from symbcpd.cli.common import allow_leading_minus
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.divergence.result import Divergence


def register(commands: Any) -> None:
    kl = commands.add_parser("kl", help="the divergence KL(P || Q), to any number of digits")
    kl.add_argument("p", metavar="P", help='a distribution, such as "Normal(0, 1)", or a model file')
    kl.add_argument("q", metavar="Q", help="another")
    entropy = commands.add_parser("entropy", help="the entropy of a distribution, to any number of digits")
    entropy.add_argument("p", metavar="P", help='a distribution, such as "Gamma(2, 1)"')
    for parser in (kl, entropy):
        allow_leading_minus(parser)
        parser.add_argument("--digits", type=int, default=30, help="significant digits (30)")
        parser.add_argument("--certify", action="store_true", help="give proved bounds")
        parser.add_argument("--method", choices=("arb", "mpmath"), default="arb", help="the arithmetic (arb)")
        parser.add_argument("--seconds", type=float, default=60.0, help="the time limit (60)")
        parser.set_defaults(run=_run)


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


def _details(found: "Divergence", certify: bool) -> str:
    fields = found.fields()
    shown = {"closed form": fields["expr"] if found.value is not None and not found.reason else None}
    shown |= {"for": ", ".join(fields["conditions"])}
    if found.value is not None and (certify or (found.reason and found.guarantee != "exact")):
        shown |= {"lower": fields["lower"], "upper": fields["upper"]}
    shown |= {"method": found.method, "guarantee": found.guarantee, "reason": found.reason}
    return "\n".join(f"{name}: {text}" for name, text in shown.items() if text)
