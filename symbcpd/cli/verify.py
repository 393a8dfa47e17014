"""The command `verify`. It prints plain lines, since the display of documents would import SymPy."""

import argparse
import sys

from symbcpd.cli.common import print_json

_FAILS = 1
_OF_THE_FILE = ("format", "version", "digest")


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(run=_verify, writes="certificate")
    parser.add_argument("certificate", metavar="FILE", help="a certificate that `prove` or `normalise` wrote")


def _verify(args: argparse.Namespace) -> int:
    from symbcpd.api.certificates import checked_file
    from symbcpd.proof.certificates import CertificateError, DamagedCertificateError, content_of_checked

    try:
        proof = checked_file(args.certificate)
    except DamagedCertificateError:
        raise
    except CertificateError as error:
        print(f"error: {error}", file=sys.stderr)
        if args.json:
            print_json({"verified": False, "reason": str(error)})
        else:
            print("Not verified.")
        return _FAILS
    stated = {key: value for key, value in content_of_checked(proof).items() if key not in _OF_THE_FILE}
    if args.json:
        guarantee = "enclosed" if any(step.rule == "enclose" for step in proof.steps) else "exact"
        grounds: dict[str, object] = {"guarantee": guarantee, "reason": "", "missing": [], "correction": None}
        print_json({"verified": True, **stated, **grounds})
        return 0
    print(f"Verified: the {len(proof.steps)} steps show that this claim is {proof.verdict}.")
    lines = [f"claim: {proof.claim}", *(f"assuming: {text}" for text in proof.assumptions)]
    lines += [f"at: {name} = {value}" for name, value in (stated["counterexample"] or {}).items()]
    for line in lines:  # a name in backquotes may hold anything, and must not steer the terminal
        print(" ", "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line))
    return 0
