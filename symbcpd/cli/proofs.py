"""The commands `prove`, `evaluate` and `normalise`."""

import argparse
import os
import re
import warnings
from typing import TYPE_CHECKING

import symbcpd
from symbcpd.cli.common import add_list, add_shared, allow_leading_minus, chosen, emit
from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.api.evaluation import Evaluation

_STATUS = {"proved": 0, "refuted": 1, "undecided": 3}
_CLAIM_MARKS = re.compile(r"[<>=≤≥≠(^*\\$]")


class _Output(argparse.Action):
    """Takes -o, whose ending says whether a certificate or a document is written."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, path: object, *_: object
    ) -> None:
        from symbcpd.api.display import is_document

        args.output, args.writes = path, "report" if is_document(str(path)) else "certificate"


def configure(parser: argparse.ArgumentParser, command: str) -> None:
    parser.set_defaults(run={"prove": _prove, "evaluate": _evaluate, "normalise": _normalise}[command])
    add = parser.add_argument
    if command == "prove":
        kinds = 'a claim such as "exp(x) > x", in LaTeX or not; a file of claims; or a model'
        add("claim", metavar="CLAIM|FILE", nargs="?", help=kinds)
        add("--steps", action="store_true", help="print every proof of a file or a model too")
        add("--certificates", metavar="FOLDER", help="write the certificates of a file's claims here")
    elif command == "evaluate":
        add("claim", metavar="FORMULA", nargs="?", help='such as "Integral(exp(-x^4), (x, 0, 1))"')
    else:
        add("formula", metavar="FORMULA", help='a density without its coefficient, such as "exp(-x^2)"')
        add("variables", metavar="X", nargs="+", help='a variable, or a range such as "x, 0, oo"')
        add("--discrete", action="store_true", help="sum over the integers")
    allow_leading_minus(parser)
    add_list(parser, "--assume", "FACT", 'an assumption, such as "s > 0"')
    if command != "normalise":
        meaning = 'a change of variable to try, such as "x = t^2"'
        add("--substitute", metavar="CHANGE", action="append", default=[], help=meaning)
    if command != "prove":
        add_shared(parser, "--digits")
    seconds = 60.0 if command == "evaluate" else 10.0
    add("--seconds", type=float, default=seconds, help=f"the time limit (default {seconds:g})")
    meaning = "write the certificate here; or as .tex, .md, .html or .txt, the proof to read"
    add("-o", "--output", "--save", metavar="FILE", action=_Output, help=meaning)


def _subject(args: argparse.Namespace) -> str:
    """The claim or the formula, which may follow its assumptions."""
    if args.claim is None and len(args.assume) < 2:
        what = "nothing is claimed" if args.command == "prove" else "there is no formula"
        raise Error(f"{what}. Write it in quotes after `symbcpd {args.command}`.")
    return args.assume.pop() if args.claim is None else args.claim


def _prove(args: argparse.Namespace) -> int:
    from symbcpd.formats.claims import holds_claims

    claim = _subject(args)
    is_file = os.path.isfile(os.path.expanduser(claim))
    if is_file and holds_claims(claim):
        return _prove_file(claim, args)
    if is_file and claim.lower().endswith(".tex"):
        raise Error(f'{claim}: a paper needs its claims named. List them in a file with paper = "{claim}".')
    if args.certificates:
        raise Error("--certificates is for a file of claims. For one claim, write -o proof.json.")
    if is_file or not _CLAIM_MARKS.search(claim):
        return _prove_model(claim, args)
    proof = symbcpd.prove(claim, **chosen(args, "assume", "substitute", "seconds"))
    if args.output and (proof.verdict != "undecided" or args.writes == "report"):
        proof.save(args.output)
    emit(args, proof.to_dict, proof.blocks)
    return _STATUS[proof.verdict]


def _check_report(args: argparse.Namespace, subject: str) -> None:
    if args.output and args.writes != "report":
        raise Error(
            f"a certificate holds one claim, and {subject} makes many. Write .tex, .md, .html or .txt."
        )


def _prove_file(path: str, args: argparse.Namespace) -> int:
    _check_report(args, "a file")
    if args.assume or args.substitute:
        raise Error("a file of claims has its own assumptions and substitutions. Write them there.")
    found = symbcpd.prove_file(path, seconds=args.seconds)
    if args.certificates:
        found.save_certificates(args.certificates)
    if args.output:
        found.save(args.output)
    emit(args, found.to_dict, lambda: found.blocks(steps=args.steps))
    return _STATUS[found.verdict]


def _prove_model(path: str, args: argparse.Namespace) -> int:
    from symbcpd.api.display import save_document
    from symbcpd.report.document import Section

    _check_report(args, "a model")
    model = symbcpd.load(path, check_densities=False)
    found, nodes = symbcpd.prove(model, **chosen(args, "assume", "substitute", "seconds")), {}
    for name, node in found.items():
        proofs = (part.proof and symbcpd.Proof.of(part.proof).to_dict() for part in node.findings)
        findings = [vars(part) | {"proof": proof} for part, proof in zip(node.findings, proofs, strict=True)]
        nodes[name] = {"verdict": node.verdict, "findings": findings}
    if args.output:
        save_document(Section("The CPDs are distributions", found.blocks(steps=True)), args.output)
    emit(args, lambda: {"verdict": found.verdict, "nodes": nodes}, lambda: found.blocks(steps=args.steps))
    return _STATUS[found.verdict]


def _save(found: "Evaluation", args: argparse.Namespace) -> None:
    from symbcpd.api.display import save_document
    from symbcpd.report.document import Section

    if args.output and args.writes == "report":
        save_document(Section("Evaluation", found.blocks()), args.output)
    elif args.output and found.proof:
        found.proof.save(args.output)
    elif args.output:
        warnings.warn(
            f"{args.output} is not written, since only a closed form has a certificate.", stacklevel=1
        )


def _evaluate(args: argparse.Namespace) -> int:
    found = symbcpd.evaluate(_subject(args), **chosen(args, "assume", "digits", "substitute", "seconds"))
    _save(found, args)
    emit(args, found.to_dict, found.blocks)
    return _STATUS["proved" if found.guarantee in ("exact", "enclosed") else "undecided"]


def _normalise(args: argparse.Namespace) -> None:
    settings = chosen(args, "assume", "discrete", "digits", "seconds")
    found = symbcpd.normalise(args.formula, args.variables, **settings)
    _save(found, args)
    fields = found.to_dict
    emit(args, lambda: {"coefficient": fields()["expr"] or found.text, **fields()}, found.blocks)
