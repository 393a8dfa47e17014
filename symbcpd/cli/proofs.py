"""The commands `prove` and `normalise`."""

import argparse
import os
import re
from typing import TYPE_CHECKING, Any

import symbcpd
from symbcpd.cli.common import add_list, allow_leading_minus, chosen, emit
from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

_STATUS = {"proved": 0, "refuted": 1, "undecided": 3}
_OF_THE_FILE = ("format", "version", "digest")
_CLAIM_MARKS = re.compile(r"[<>=≤≥≠(^*\\$]")


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    run = {"prove": _prove, "normalise": _normalise}[command]
    parser.set_defaults(run=run, writes="certificate")
    add = parser.add_argument
    if command == "prove":
        add("claim", metavar="CLAIM|MODEL", nargs="?", help='such as "Integral(exp(-x), (x, 0, oo)) == 1"')
        add("--steps", action="store_true", help="print every step of a model's proofs too")
    else:
        add("formula", metavar="FORMULA", help='a density without its coefficient, such as "exp(-x^2)"')
        add("variables", metavar="X", nargs="+", help='a variable, or a range such as "x, 0, oo"')
        add("--discrete", action="store_true", help="sum over the integers")
    allow_leading_minus(parser)
    add_list(parser, "--assume", "FACT", 'an assumption, such as "s > 0"')
    add("--seconds", type=float, default=10.0, help="the time limit (default 10)")
    add("-o", "--output", "--save", metavar="FILE", help="write the certificate here")


def _prove(args: argparse.Namespace) -> int:
    from symbcpd.api.proofs import prove

    if args.claim is None:
        if len(args.assume) < 2:
            raise Error("nothing is claimed. Write `symbcpd prove CLAIM`, or name a model.")
        args.claim = args.assume.pop()  # `--assume FACT CLAIM`
    if not _CLAIM_MARKS.search(args.claim) or os.path.isfile(args.claim):
        return _prove_model(args)
    proof = prove(args.claim, args.assume, seconds=args.seconds)
    if args.output and proof.verdict != "undecided":
        proof.save(args.output)
    emit(args, lambda: _fields(proof), proof.blocks)
    return _STATUS[proof.verdict]


def _prove_model(args: argparse.Namespace) -> int:
    if args.output:
        raise Error("a certificate holds one claim, and a model makes many. Leave out -o, or prove just one.")
    found = symbcpd.prove(symbcpd.load(args.claim, check_densities=False), args.assume, seconds=args.seconds)
    nodes = {}
    for name, node in found.items():
        findings = [vars(part) | {"proof": part.proof and _fields(part.proof)} for part in node.findings]
        nodes[name] = {"verdict": node.verdict, "findings": findings}
    emit(args, lambda: {"verdict": found.verdict, "nodes": nodes}, lambda: found.blocks(steps=args.steps))
    return _STATUS[found.verdict]


def _normalise(args: argparse.Namespace) -> None:
    from symbcpd.symbolic.writing import write

    found = symbcpd.normalise(args.formula, args.variables, **chosen(args, "assume", "discrete", "seconds"))
    if args.output:
        found.proof.save(args.output)
    emit(args, lambda: {"coefficient": write(found.coefficient), "proof": _fields(found.proof)}, found.blocks)


def _fields(proof: "ProofRecord") -> dict[str, Any]:
    from symbcpd.proof import certificate

    stated = {key: value for key, value in certificate(proof).items() if key not in _OF_THE_FILE}
    grounds = {"guarantee": proof.guarantee, "reason": proof.reason, "missing": proof.missing}
    grounds |= {"reading": reading} if (reading := getattr(proof, "reading", "")) else {}
    return stated | grounds | {"correction": proof.correction and _fields(proof.correction)}
