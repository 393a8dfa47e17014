"""The commands `prove`, `normalise` and `verify`."""

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from symbcpd.cli.common import add_list, allow_leading_minus, emit
from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

_STATUS = {"proved": 0, "refuted": 1, "undecided": 3}
_CLAIM_MARKS = re.compile(r"[<>=≤≥≠(^*]")


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    run = {"prove": _prove, "normalise": _normalise, "verify": _verify}[command]
    parser.set_defaults(run=run, writes="certificate")
    add = parser.add_argument
    if command == "verify":
        add("certificate", metavar="FILE", help="a certificate that `prove` or `normalise` wrote")
        return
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


def _prove(options: argparse.Namespace) -> int:
    from symbcpd.api.proofs import prove

    if options.claim is None:
        if len(options.assume) < 2:
            raise Error("nothing is claimed. Write `symbcpd prove CLAIM`, or name a model.")
        options.claim = options.assume.pop()  # `--assume FACT CLAIM`
    if not _CLAIM_MARKS.search(options.claim) or os.path.isfile(options.claim):
        return _prove_model(options)
    proof = prove(options.claim, options.assume, seconds=options.seconds)
    if options.output and proof.verdict != "undecided":
        proof.save(options.output)
    emit(options, lambda: _fields(proof), proof.blocks)
    return _STATUS[proof.verdict]


def _prove_model(options: argparse.Namespace) -> int:
    from symbcpd.api.model import load
    from symbcpd.api.proofs import prove

    if options.output:
        raise Error(
            "a certificate holds one claim, and a model makes many. Leave out -o, or prove one of them."
        )
    found = prove(load(options.claim, check_densities=False), options.assume, seconds=options.seconds)
    nodes = {
        name: {
            "verdict": node.verdict,
            "findings": [
                vars(part) | {"proof": part.proof and _fields(part.proof)} for part in node.findings
            ],
        }
        for name, node in found.items()
    }
    emit(
        options, lambda: {"verdict": found.verdict, "nodes": nodes}, lambda: found.blocks(steps=options.steps)
    )
    return _STATUS[found.verdict]


def _normalise(options: argparse.Namespace) -> int:
    from symbcpd.api.proofs import normalise
    from symbcpd.symbolic.writing import write

    found = normalise(
        options.formula,
        options.variables,
        assume=options.assume,
        discrete=options.discrete,
        seconds=options.seconds,
    )
    if options.output:
        found.proof.save(options.output)
    emit(
        options,
        lambda: {"coefficient": write(found.coefficient), "proof": _fields(found.proof)},
        found.blocks,
    )
    return 0


def _verify(options: argparse.Namespace) -> int:
    from symbcpd.api.proofs import load_proof
    from symbcpd.proof.certificates import CertificateError, DamagedCertificateError
    from symbcpd.report.document import Code, Items, Paragraph

    try:
        proof = load_proof(options.certificate)
    except DamagedCertificateError:
        raise
    except CertificateError as error:
        print(f"error: {error}", file=sys.stderr)
        fields = {"verified": False, "reason": str(error)}
        emit(options, lambda: fields, lambda: [Paragraph("Not verified.")])
        return _STATUS["refuted"]
    stated = [("claim: ", Code(proof.claim)), *(("assuming: ", Code(text)) for text in proof.assumptions)]
    stated += [("at: ", Code(f"{name} = {value}")) for name, value in (proof.counterexample or {}).items()]
    summary = Paragraph(f"Verified: the {len(proof.steps)} steps show that this claim is {proof.verdict}.")
    emit(options, lambda: {"verified": True, **_fields(proof)}, lambda: [summary, Items(stated)])
    return 0


def _fields(proof: "ProofRecord") -> dict[str, Any]:
    from symbcpd.proof import certificate

    stated = {
        key: value for key, value in certificate(proof).items() if key not in ("format", "version", "digest")
    }
    correction = proof.correction and _fields(proof.correction)
    return stated | {
        "guarantee": proof.guarantee,
        "reason": proof.reason,
        "missing": proof.missing,
        "correction": correction,
    }
