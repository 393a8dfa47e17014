"""A search for a false instance of each formula, axiom and rule that the checker trusts, against mpmath.

Run: python -m tests.searches.rules {entries,axioms,claims,enclosures} COUNT [FIRST_SEED]

Each search counts, for each thing that it tests, the instances that were "right", "wrong", "undecided" (the
checker refused them) or "unsure" (mpmath could not tell). One without a right instance has not been tested.
"""

import random
import re
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from unittest import mock

from symbcpd import proof
from symbcpd.errors import Error
from symbcpd.proof.checker.axioms import AXIOMS
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.functions import FUNCTIONS, entry
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.steps import Checker
from symbcpd.proof.checker.terms import Term, Unproved, symbol
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.search.searcher import enclosed
from tests.oracles.analysis import Undefined, Unsure, close, mp, value

CASES = Path(__file__).parents[1] / "cases"
NUMBERS = "0 0 1 1 1 2 2 3 -1 -1 -2 1/2 1/2 -1/2 3/2 -3/2 5/2 1/3 1/4 3/4 -1/3 7/3 -9/4 4/5".split()  # noqa: SIM905
ORACLE_SECONDS = 4


def judged(is_right):
    try:
        if within(ORACLE_SECONDS, is_right):
            return "right"
        with mp.workdps(max(mp.dps, 60)):  # which a singular end of an integral needs
            return "right" if within(3 * ORACLE_SECONDS, is_right) else "wrong"
    except Undefined:
        return "wrong"
    except (Unsure, OutOfTime):
        return "unsure"


def number(term, **point):
    return value(str(term), point)


class Tally(defaultdict):
    def __init__(self):
        super().__init__(Counter)

    def add(self, name, outcome, instance=""):
        self[name][outcome] += 1
        if outcome == "wrong":
            print("wrong:", name, instance, flush=True)

    @property
    def failures(self):
        return {name: dict(counts) for name, counts in self.items() if counts["wrong"] or not counts["right"]}


# The entries of functions


def calls():
    """(head, fixed arguments, entry) for each function."""
    shapes = [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1), (1, 2), (2, 2)]
    found = [(head, (), function) for (head, _), function in FUNCTIONS.items()]
    return found + [
        ("hyper", (read(str(p)),), entry("hyper", [read(str(p))] * (p + q + 2))) for p, q in shapes
    ]


def arguments(rng, function, fixed, condition):
    """Small fractions, made to meet any equations of the condition in half the draws."""
    point = {name: read(rng.choice(NUMBERS)) for name in function.parameters[len(fixed) :]}
    for name, formula in re.findall(r"(\w+) == (.+?)(?= and| or|\)|$)", condition):
        if name in point and rng.random() < 0.8:
            point[name] = function.at(formula, [*fixed, *point.values()])
    return [*fixed, *point.values()]


def formulas(function):
    """(kind, condition, formula) for all that an entry says."""
    yield "domain", "True", ""
    yield from (("reading", "True", text) for text in function.readings)
    yield from (("sign", condition, mark) for mark, condition in function.signs.items() if condition)
    yield from (("derivative", "True", name) for name in function.derivatives)
    for kind in ("values", "reductions", "series", "bounds"):
        yield from ((kind, condition, formula) for condition, formula in getattr(function, kind).items())


def entry_outcome(rng, head, fixed, function, kind, key, formula):
    end, _, condition = key.partition(": ") if kind in ("series", "bounds") else ("", "", key)
    args, facts = arguments(rng, function, fixed, condition), Facts()
    if end:
        size = "10^-4" if "0" in end else "10^4" if head in ("polylog", "polygamma", "atan") else "60"
        size = (
            size if kind == "series" else rng.choice(["1/9", "3/4", "2", "5", "12"][: 2 if end == "0" else 5])
        )
        args[-1] = read(f"{'-' * (end[0] == '-' or (end == 'any' and rng.random() < 0.3))}{size}")
    call, last = Term(head, *args), function.parameters[-1]
    sized = function.at(
        (condition or "True").replace(f"{last} >=", f"Abs({last}) >=" if end else f"{last} >="), args
    )
    if attempt(call, facts) is None or not (number(sized) if end else facts._meets(sized)):
        return "undecided", call
    if kind == "domain":
        return judged(lambda: close(number(call), number(attempt(call, facts)))), call
    if kind == "sign":
        return judged(lambda: value(f"x {formula} 0", {"x": mp.sign(number(call))})), call
    if kind == "bounds":
        ends = [number(function.at(formula, args), share=mp.mpf(share)) for share in (0, 1)]
        return judged(
            lambda: (
                min(ends) - 1e-15 * abs(min(ends))
                <= number(call)
                <= max(ends) * (1 + 1e-15 * mp.sign(max(ends)))
            )
        ), call
    if kind == "series":
        return judged(lambda: _is_asymptotic(call, [function.at(text, args) for text in formula])), call
    other = function.at(function.derivatives[formula] if kind == "derivative" else formula, args)
    if kind != "values" and attempt(other, facts) is None:
        return "undecided", call
    if kind == "derivative":
        general = Term(head, *args[:-1], symbol("t"))
        with suppress(Undefined):  # at an end of the domain
            found = number(f"Derivative({general}, t)", t=number(args[-1]))
            return judged(lambda: close(found, number(other))), call
        return "unsure", call
    return judged(lambda: close(number(call), number(other))), call


def _is_asymptotic(call, terms):
    """Whether what the last term leaves is small beside it; or, if that term is 0, beside the one before."""
    with mp.workdps(2000 if call.head == "erf" else 80):
        values = [number(term) for term in terms]
        size = next((abs(term) for term in reversed(values) if term), 0)
        return abs(number(call) - mp.fsum(values)) <= 0.45 * size


def search_entries(count, first=0):
    tally = Tally()
    for head, fixed, function in calls():
        for kind, key, formula in formulas(function):
            name, rng = (
                f"{head}({', '.join(function.parameters)}) {kind} [{key}] {formula}",
                random.Random(first),
            )
            for _ in range(60 * count):
                with suppress(Unsure, Error):
                    tally.add(name, *entry_outcome(rng, head, fixed, function, kind, key, formula))
                if tally[name]["right"] + tally[name]["wrong"] >= count:
                    break
    return tally


# Axioms

_WAVES = {"sine_integral": "sin", "basset_integral": "cos"}  # whose tails need summing by half periods


def axiom_instance(rng, name):
    x = symbol("x")
    if name == "hypergeometric_series":
        upper, lower = ([rng.choice(NUMBERS) for _ in range(rng.randint(0, 2))] for _ in range(2))
        rising = [f"(gamma({a} + x)/gamma({a}))^{n}" for side, n in ((upper, 1), (lower, -1)) for a in side]
        z = rng.choice(NUMBERS)
        term = "*".join([*rising, f"({z})^x/gamma(x + 1)"])
        return read(f"Sum({term}, (x, 0, oo))"), [
            read(f"hyper([{', '.join(upper)}], [{', '.join(lower)}], {z})")
        ]
    axiom = AXIOMS[name]
    values = {
        p: read(str(rng.randint(0, 2)) if p in axiom.orders else rng.choice(NUMBERS))
        for p in axiom.parameters
    }
    return axiom.at(x, {symbol("n"): read(str(rng.randint(0, 4)))} | values)[0], list(values.values())


def axiom_value(name, ranged, given):
    if name not in _WAVES:
        return number(ranged)
    body, half = lambda x: number(ranged.args[0], x=x), mp.pi / number(given[-1])
    start = mp.quad(lambda u: 8 * u**7 * body(u**8), [0, half ** mp.mpf(1 / 8)])
    return start + mp.nsum(
        lambda n: mp.quad(body, [n * half, (n + 1) * half]), [1, mp.inf], method="alternating"
    )


def search_axioms(count, first=0):
    """Parameters are drawn with no regard to the conditions, so one that is missing would show."""
    tally = Tally()
    for name in (*AXIOMS, "hypergeometric_series"):
        rng = random.Random(first)
        while tally[name]["right"] + tally[name]["wrong"] < count and tally[name].total() < 60 * count:
            try:
                ranged, given = axiom_instance(rng, name)
                total = Checker([(name, ("1", *map(str, given)))]).value(ranged, Facts())
            except (Unproved, Error):
                tally.add(name, "undecided")
                continue
            outcome = judged(lambda: close(axiom_value(name, ranged, given), number(total), 1e-6))  # noqa: B023
            tally.add(name, outcome, f"{ranged} == {total}")
    return tally


# Rules, by whole claims


def corpus():
    lines = (
        line
        for name in ("calculus", "sum")
        for line in (CASES / f"{name}_claims.txt").read_text().splitlines()
    )
    return [line[6:].split("; ") for line in lines if line.startswith("true")]


def with_a_slip(rng, claim, assumptions):
    """The claim as it is, with a number, a sign or a function changed, or with an assumption dropped."""
    kind = rng.random()
    if kind < 0.3 and assumptions:
        return claim, rng.sample(assumptions, len(assumptions) - 1)
    swaps = {"+": "-", "-": "+", "sin": "cos", "cos": "sin", "oo": "2", "pi": "(pi/2)", "lower": "upper"}
    places = list(re.finditer(r'\d+|(?<=[\w)])[-+](?!")|\b(?:sin|cos|oo|pi)\b|lower', claim))
    if kind > 0.9 or not places:
        return claim, assumptions
    at = rng.choice(places)
    other = swaps.get(at[0]) or rng.choice(["0", "1", "2", "3", "(1/2)", "(-1)"])
    return claim[: at.start()] + other + claim[at.end() :], assumptions


def _holds(claim, point):
    try:
        return value(claim, point)
    except Undefined:
        return False


def verdict_outcome(rng, found):
    """A refutation is tested at its counterexample, and a proof at two points that meet the assumptions."""
    if found.verdict == "refuted":
        point = {name: value(str(at), {}) for name, at in found.counterexample.items()}
        met = all(_holds(text, point) for text in found.assumptions)
        outcome = judged(lambda: met and not _holds(found.claim, point))
        is_fine = any(abs(at) > 50 or 0 < abs(at) < 0.02 for at in point.values())  # too fine for 7 digits
        return "unsure" if outcome == "wrong" and met and is_fine else outcome
    names = sorted({name.name for text in (found.claim, *found.assumptions) for name in read(text).symbols})
    points = ({name: value(rng.choice(NUMBERS), {}) for name in names} for _ in range(400 if names else 1))
    allowed = [point for point in points if all(_holds(text, point) for text in found.assumptions)][:2]
    outcomes = [judged(lambda: value(found.claim, point)) for point in allowed]  # noqa: B023
    return next((outcome for outcome in ("wrong", "right") if outcome in outcomes), "unsure")


def search_claims(count, first=0, claims=None, seconds=3):
    """Each claim is counted under "claims", and under each rule that its proof or refutation uses."""
    tally, claims = Tally(), claims or corpus()
    for seed in range(first, first + count):
        rng, (claim, *assumptions) = random.Random(seed), claims[seed * 37 % len(claims)]
        try:
            with mock.patch("symbcpd.proof.prover.repairs", return_value=[]):  # no part of a verdict
                found = proof.prove(*with_a_slip(rng, claim, assumptions), seconds=seconds)
        except Error as error:
            tally.add("claims", "wrong" if "fault in symbcpd" in str(error) else "refused", f"{seed} {error}")
            continue
        outcome = "undecided" if found.verdict == "undecided" else verdict_outcome(rng, found)
        tally.add(
            "claims",
            outcome,
            f"{seed} {found.verdict} {found.claim} {found.assumptions} {found.counterexample}",
        )
        for rule in {step.rule for step in found.steps}:
            tally[rule][outcome] += 1
        if outcome == "unsure" and found.verdict == "proved":
            print("unsure:", seed, found.claim, found.assumptions, flush=True)
    return tally


# The checker's quadrature

FACTORS = """x^{a} (1+x)^{b} (1+x^2)^{b} exp(-{p}*x) exp(-x^{p}) exp(-{p}/x) log(x) log(1+{p}*x) 1/cosh({p}*x)
1/(exp({p}*x)-1) sin({p}*x)*exp(-x) (1-cos(x))*exp(-x) erfc({b}*x) atan({p}*x) 1/gamma(x+{p}) x^(-x)
besselk({p},x) besseli({p},x)*exp(-2*x) besselj({p},x)*exp(-x) uppergamma({b},x) lowergamma({p},x) Ei(-x)
digamma(x+{p}) exp(-exp(x)) (sqrt(x^2+{p})-x) Abs(x-1) trigamma(x) exp(-log(x)^2)""".split()  # noqa: SIM905


def search_enclosures(count, first=0):
    tally = Tally()
    for seed in range(first, first + count):
        rng = random.Random(seed)
        draws = {
            "a": ["-1/2", "-1", "1/3", "2"],
            "b": ["-2", "-3/2", "1/2", "-1"],
            "p": ["1", "2", "1/3", "3/2"],
        }
        factors = rng.sample(FACTORS, rng.randint(2, 3))
        body = "*".join(
            f.format(**{name: f"({rng.choice(each)})" for name, each in draws.items()}) for f in factors
        )
        head, ends = rng.choice(
            [("Integral", "0, oo"), ("Integral", "0, 2"), ("Integral", "1, oo"), ("Sum", "1, oo")]
        )
        text = f"{head}({body}, (x, {ends}))"
        try:
            ball = within(3, lambda: enclosed(read(text), Facts(), 10))  # noqa: B023
        except (Unproved, OutOfTime):
            tally.add(head, "undecided")
            continue
        middle, radius = (mp.mpf(part.str(25, radius=False)) for part in (ball.mid(), ball.rad()))
        outcome = judged(lambda: abs(number(text) - middle) <= radius + 1e-6 * abs(middle) + 1e-9)  # noqa: B023
        tally.add(head, outcome, f"{seed} {text} {ball}")
    return tally


if __name__ == "__main__":
    result = globals()[f"search_{sys.argv[1]}"](*map(int, sys.argv[2:]))
    total = result["claims"] if "claims" in result else sum(result.values(), Counter())
    print(f"{len(result)} tested; {dict(total)}; {time.process_time():.0f} s of CPU")
    print("wrong, or without a right instance:", result.failures)
