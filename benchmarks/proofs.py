"""The prover's score and speed on the claims in tests/cases, beside plain SymPy's.

Run `python benchmarks/proofs.py`. SymPy is told the signs and integers that its symbols can carry. It has
proved a claim if `simplify` settles it after `doit`, and refuted it if it finds a closed form that is
false at a point that meets the assumptions. Each has 10 s of CPU time for a claim, after imports.
"""

import json
import math
import multiprocessing
import resource
import statistics
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import sympy as sp
from timing import timed

import symbcpd as sc
from symbcpd.proof.checker.statements import read_statement
from symbcpd.proof.search.points import points
from symbcpd.symbolic.reader import FormulaReader, parse

CASES = Path(__file__).parents[1] / "tests" / "cases"
SECONDS = 10
Decide = Callable[[str, list[str]], str]
_DECLARED = {"{} > 0": "positive", "{} < 0": "negative", "{} >= 0": "nonnegative", "integer({})": "integer"}


class ClaimReader(FormulaReader):
    reads_claims = True


def ours(claim: str, assume: list[str]) -> str:
    return sc.prove(claim, assume, seconds=math.inf).verdict  # `in_child` sets the limit, in CPU time


def plain_sympy(claim: str, assume: list[str]) -> str:
    try:
        return _sympy_verdict(claim, assume)
    except Exception:
        return "undecided"


def in_child(decide: Decide, claim: str, assume: list[str]) -> tuple[str, float]:
    """The verdict and the CPU time, from a process of its own, since SymPy can hang or abort."""

    def work(pipe: Connection) -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        pipe.send(timed(lambda: decide(claim, assume), 1))

    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(sending,))
    child.start()
    child.join()
    return receiving.recv() if receiving.poll() else ("undecided", SECONDS)


def _sympy_verdict(claim: str, assume: list[str]) -> str:
    statement = read_statement(claim, assume)
    symbols = {name: _symbol(name.name, assume) for name in statement.names}
    relation = ClaimReader({name.name: symbol for name, symbol in symbols.items()}).read(claim)
    real = {
        bound: sp.Symbol(bound.name, real=True) for bound in relation.atoms(sp.Symbol) - relation.free_symbols
    }
    gap = sp.simplify((relation.lhs.xreplace(real) - relation.rhs.xreplace(real)).doit())
    if relation.func(gap, 0) is sp.true:
        return "proved"
    for point in points(statement.names, statement.assumptions, 10):
        value = gap.subs({symbols[name]: parse(str(value)) for name, value in point.items()})
        if not value.has(sp.Integral, sp.Sum) and relation.func(sp.simplify(value), 0) is sp.false:
            return "refuted"
    return "undecided"


def _symbol(name: str, assume: list[str]) -> sp.Symbol:
    facts = {fact for pattern, fact in _DECLARED.items() if pattern.format(name) in assume}
    if any(text.startswith(f"{name} > ") and text.split()[-1].isdigit() for text in assume):
        facts.add("positive")
    return sp.Symbol(name, real=True, **dict.fromkeys(facts, True))


def score(decide: Decide, cases: list[dict]) -> str:
    outcomes, seconds = Counter[str](), []
    for case in cases:
        verdict, taken = in_child(decide, case["claim"], case["assume"])
        seconds.append(taken)
        is_right = verdict == ("proved" if case["truth"] else "refuted")
        outcomes[verdict if is_right or verdict == "undecided" else "wrong"] += 1
    counts = " | ".join(str(outcomes[name]) for name in ("proved", "refuted", "undecided", "wrong"))
    return f"{counts} | {statistics.median(seconds):.2f} | {max(seconds):.1f}"


def main() -> None:
    for decide in (ours, _sympy_verdict):  # load what each imports on first use, and let a fault here show
        decide("Integral(exp(-a*t), (t, 0, oo)) == 2/a", ["a > 0"])
    print(
        "| claims | by | proved | refuted | undecided | wrong | median CPU s | longest |\n" + "|---" * 8 + "|"
    )
    for name in ("claims.json", "textbook_claims.json"):
        cases = json.loads((CASES / name).read_text())
        for label, decide in (("symbcpd", ours), ("SymPy", plain_sympy)):
            print(f"| {name} ({len(cases)}) | {label} | {score(decide, cases)} |", flush=True)


if __name__ == "__main__":
    main()
