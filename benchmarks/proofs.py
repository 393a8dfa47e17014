"""The prover's score and speed on the claims in tests/cases, beside plain SymPy's and Maxima's.

Run `python benchmarks/proofs.py [symbcpd|SymPy|Maxima ...]`. SymPy is told the signs and integers that its
symbols can carry, and Maxima all the assumptions. A peer has proved a claim if its simplifiers settle it once
the integrals and sums are done, and refuted it if it finds a closed form that is false at a point that meets
the assumptions. A question from Maxima counts as undecided. Each has 10 s of CPU time for a claim.
"""

import json
import math
import multiprocessing
import re
import resource
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import sympy as sp
from timing import timed

import symbcpd as sc
from symbcpd.proof.checker.arithmetic import parts_of
from symbcpd.proof.checker.statements import read_statement
from symbcpd.proof.checker.terms import Term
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


_IN_MAXIMA = {"pi": "%pi", "oo": "inf", "-oo": "minf", "True": "true", "EulerGamma": "%gamma", "Abs": "abs"}
_IN_MAXIMA |= {"besseli": "bessel_i", "besselk": "bessel_k", "Max": "max", "Min": "min", "sign": "signum"}
_IN_MAXIMA |= {"Integral": "integrate", "Sum": "'sum", "==": "equal", "!=": "notequal"}
_INFIX = {"Add": "+", "Mul": "*", "Pow": "^", "And": " and ", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_SCRIPT = """display2d: false$ load(simplify_sum)$ {setting}
:lisp (defun retrieve (message flag) (declare (ignore message flag)) (merror "a question"))
start: elapsed_run_time()$
said: errcatch(block([gap: {gap}],
  if not freeof(nounify(sum), gap) then gap: simplify_sum(gap),
  if not freeof(nounify(sum), nounify(integrate), nounify(limit), gap) then return(undecided),
  if some(lambda([f], is(errcatch(is({test})) = [true])),
    [identity, ratsimp, lambda([e], radcan(makegamma(e))), lambda([e], trigsimp(e)),
     lambda([e], block([gamma_expand: true], radcan(exponentialize(makegamma(e)))))]) then return(proved),
  if some(lambda([at], block([v: float(subst(at, gap))], numberp(v) and abs(v) > 1e-9 and not ({at_point}))),
    {points}) then refuted else undecided))$
print("VERDICT", if said = [] then undecided else first(said), elapsed_run_time() - start)$
"""


def in_maxima(term: Term) -> str:
    head, parts = term.head, [in_maxima(part) for part in term.args]
    if term.is_number or term.name:
        return f"{term.name}_" if term.name else f"({term})"
    if head in _INFIX:
        return f"({_INFIX[head].join(parts)})"
    if head == "Piecewise":
        branches = (
            f"if {test} then {value} else " for value, test in zip(parts[::2], parts[1::2], strict=True)
        )
        return f"({''.join(branches)}0)"
    if head == "hyper":
        p = int(term.args[0].number) + 1
        return f"hypergeometric([{','.join(parts[1:p])}], [{','.join(parts[p:-1])}], {parts[-1]})"
    if head in ("harmonic", "polygamma"):
        return {"harmonic": "gen_harmonic_number({1}, {0})", "polygamma": "psi[{0}]({1})"}[head].format(
            *parts
        )
    return _IN_MAXIMA.get(head, head) + (f"({', '.join(parts)})" if parts else "")


def by_maxima(claim: str, assume: list[str]) -> tuple[str, float]:
    """The verdict, and the CPU time after its start."""
    statement = read_statement(claim, assume)
    facts = [part for condition in statement.assumptions for part in parts_of(condition, "And")]
    setting = [
        f"declare({in_maxima(fact.args[0])}, integer)$"
        if fact.head == "integer"
        else f"assume({in_maxima(fact)})$"
        for fact in facts
    ]
    tried = points(statement.names, statement.assumptions, 10)
    listed = (", ".join(f"{in_maxima(x)} = {in_maxima(at)}" for x, at in point.items()) for point in tried)
    mark, (left, right) = statement.claim.head.replace("==", "="), statement.claim.args
    script = _SCRIPT.format(
        setting=" ".join(setting),
        gap=in_maxima(left - right),
        test=f"f(gap) {mark} 0",
        at_point=f"is(v {mark} 0)",
        points=f"[{', '.join(f'[{point}]' for point in listed)}]",
    )
    done = subprocess.run(
        ["maxima", "--very-quiet"],
        input=script,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (SECONDS + 1, SECONDS + 1)),
    )
    found = re.search(r"VERDICT (\w+) (\S+)", done.stdout)
    return (found[1], float(found[2])) if found else ("undecided", SECONDS)


def score(decide: Callable[[str, list[str]], tuple[str, float]], cases: list[dict]) -> str:
    outcomes, seconds = Counter[str](), []
    for case in cases:
        verdict, taken = decide(case["claim"], case["assume"])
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
    provers = {"symbcpd": partial(in_child, ours), "SymPy": partial(in_child, plain_sympy)}
    provers |= {"Maxima": by_maxima} if shutil.which("maxima") else {}
    for name in ("claims.json", "textbook_claims.json", "scipy_claims.json"):
        cases = json.loads((CASES / name).read_text())
        for label in sys.argv[1:] or provers:
            print(f"| {name} ({len(cases)}) | {label} | {score(provers[label], cases)} |", flush=True)


if __name__ == "__main__":
    main()
