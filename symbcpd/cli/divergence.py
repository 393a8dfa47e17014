"""The commands `kl` and `entropy`."""

import argparse
import json
import os

import symbcpd
from symbcpd.cli.common import add_shared, allow_leading_minus, chosen
from symbcpd.divergence.result import METHODS

_MEASURES = ("kl", "renyi", "jensen-shannon", "hellinger", "total-variation", "cross-entropy")


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(run=_run)
    allow_leading_minus(parser)
    kinds = 'a distribution, such as "Gamma(2, 1)"' + ", or a model file" * (command == "kl")
    parser.add_argument("p", metavar="P", help=kinds)
    if command == "kl":
        parser.add_argument("q", metavar="Q", help="another of the same kind")
        parser.add_argument("--measure", choices=_MEASURES, help="which divergence (default kl)")
        parser.add_argument("--order", metavar="A", help="Renyi's divergence of this order, from 0 to inf")
    add_shared(parser, "--digits")
    parser.add_argument("--bits", action="store_true", help="give it in bits, not nats")
    parser.add_argument("--certify", action="store_true", help="give proved bounds")
    parser.add_argument("--method", choices=METHODS, default="arb", help="the arithmetic (default arb)")
    parser.add_argument("--seconds", type=float, default=60.0, help="the time limit (default 60)")


def _run(args: argparse.Namespace) -> None:
    settings = chosen(args, "digits", "certify", "method", "seconds")
    settings["unit"] = "bits" if args.bits else "nats"
    if "q" in args:
        p, q = (symbcpd.load(text) if os.path.isfile(text) else text for text in (args.p, args.q))
        if args.order is not None and args.measure not in (None, "renyi"):
            raise symbcpd.Error(f"{args.measure} has no order. Leave out --order, or use --measure renyi.")
        settings |= chosen(args, "order")
        name = args.measure or ("kl" if args.order is None else "renyi")
        found = getattr(symbcpd, name.replace("-", "_"))(p, q, **settings)
    else:
        found = symbcpd.entropy(args.p, **settings)
    if args.json:
        print(json.dumps(found.fields()))
        return
    # The value goes out alone and at once: the search for a closed form may take seconds more.
    print(found.text, flush=True)
    fields = found.fields()
    shown = {"closed form": fields["expr"] if found.value is not None and not found.reason else None}
    shown |= {"for": ", ".join(fields["conditions"])}
    shown |= {"error": fields.get("error")}
    if found.value is not None and (
        found.error is not None or args.certify or (found.reason and found.guarantee != "exact")
    ):
        shown |= {"lower": fields["lower"], "upper": fields["upper"]}
    shown |= {"method": found.method, "guarantee": found.guarantee, "reason": found.reason}
    print("\n".join(f"{name}: {text}" for name, text in shown.items() if text))
