"""Nothing false is proved and nothing true refuted, by the lights of mpmath."""

import copy
import json
import re
from fractions import Fraction
from functools import cache
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from symbcpd import proof
from symbcpd.errors import Error
from symbcpd.proof.checker.forms import expression
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.proofs import follow
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.statements import read_statement
from symbcpd.proof.expressions import Enclosed
from symbcpd.symbolic.writing import write
from tests.oracles.reals import Undefined, mp, value

TRUE = [
    ("Integral(exp(-(x - m)^2/(2*s^2)), (x, -oo, oo))", "sqrt(2*pi)*s", ["s > 0"]),
    ("Integral(x^2*exp(-x^2/(2*s^2)), (x, 0, oo))", "sqrt(pi/2)*s^3", ["s > 0"]),
    ("Integral(x^(a + 1)*exp(-x/s), (x, 0, oo))", "gamma(a + 2)*s^(a + 2)", ["a > 0", "s > 0"]),
    ("Integral(x^a*(1 - x)^2, (x, 0, 1))", "2/((a + 1)*(a + 2)*(a + 3))", ["a > 0"]),
    ("Integral(x^2*exp(-Abs(x)/s), (x, -oo, oo))", "4*s^3", ["s > 0"]),
    ("Integral(s/(s^2 + (x - m)^2), (x, -oo, oo))", "1*pi", ["s > 0"]),
    ("Integral(exp(-s*x^4), (x, -oo, oo))", "gamma(1/4)/(2*s^(1/4))", ["s > 0"]),
    ("Sum(k^2*a^k/factorial(k), (k, 0, oo))", "(a^2 + a)*exp(a)", ["a > 0"]),
    ("Sum(k*(s/(s + 1))^k, (k, 1, oo))", "s*(s + 1)", ["s > 0"]),
    ("Sum(k*binomial(n, k)*a^k, (k, 0, n))", "n*a*(1 + a)^(n - 1)", ["integer(n)", "n >= 0", "a > 0"]),
]
POINTS = [
    dict(zip("mnsa", map(Fraction, values), strict=True))
    for values in [("1/2", 3, "3/2", "5/4"), (-1, 2, "-3/4", 2), (2, "5/2", 1, "-1/2")]
]


def holds_at(condition, point):
    if condition.startswith("integer"):
        return point[condition[8:-1]].denominator == 1
    left, mark, right = re.split("(==|!=|<=|>=|<|>)", condition)
    gap = value(left, **point) - value(right, **point)
    return {"==": gap == 0, "!=": gap != 0, "<=": gap <= 0, ">=": gap >= 0, "<": gap < 0, ">": gap > 0}[mark]


def agrees(left, right, point):
    try:
        a, b = value(left, **point), value(right, **point)
    except Undefined:
        return False
    return abs(a - b) < 1e-7 * (1 + abs(b))


@st.composite
def perturbed(draw):
    """A true claim with a coefficient, an exponent or a limit changed, or an assumption dropped."""
    left, right, assumptions = draw(st.sampled_from(TRUE))
    claim = f"{left} == {right}"
    if draw(st.integers(0, 4)) == 0:
        dropped = draw(st.sampled_from(assumptions))
        return claim, [text for text in assumptions if text != dropped]
    at = draw(st.sampled_from(list(re.finditer(r"\d+|-?oo", claim))))
    other = draw(st.sampled_from(["0", "1", "2", "3", "4"] + ["(1/2)", "(-1)"] * ("Sum" not in claim)))
    return claim[: at.start()] + other + claim[at.end() :], assumptions


@cache
def proved(claim, *assumptions):
    return proof.prove(claim, assumptions, seconds=60)


@pytest.mark.parametrize(("left", "right", "assumptions"), TRUE)
def test_the_claims_to_perturb_are_true_and_proved(left, right, assumptions):
    assert agrees(left, right, POINTS[0])
    assert proved(f"{left} == {right}", *assumptions).verdict == "proved"


@pytest.mark.slow
@settings(max_examples=20)
@given(perturbed())
def test_a_perturbed_claim_is_proved_only_if_still_true(case):
    claim, assumptions = case
    with mock.patch("symbcpd.proof.prover.repairs", return_value=[]):  # slow, and no part of a verdict
        found = proof.prove(claim, assumptions, seconds=3)
    sides = claim.split("==")
    if found.verdict == "proved":
        allowed = [point for point in POINTS if all(holds_at(text, point) for text in assumptions)]
        assert all(agrees(*sides, point) for point in allowed)
    elif found.verdict == "refuted":
        point = {name: Fraction(str(number)) for name, number in found.counterexample.items()}
        assert all(holds_at(text, point) for text in assumptions)
        last = found.steps[-1]
        if last.rule == "algebra":
            # The sides may differ by less than quadrature can see, so their closed forms are compared.
            closed = [
                write(side.replace(Enclosed, lambda _, lower, upper: lower)) for side in last.before.args
            ]
            assert all(agrees(*pair, point) for pair in zip(sides, closed, strict=True))
            with mp.workdps(400):
                assert abs(value(closed[0]) - value(closed[1])) > mp.mpf(10) ** -350
        elif last.rule == "undefined":
            assert not agrees(*sides, point)


@pytest.fixture(scope="module")
def certificates():
    proofs = [proved(f"{left} == {right}", *facts) for left, right, facts in TRUE]
    proofs.append(proof.prove(f"{TRUE[0][0]} == 2.5*s", ["s > 0"], seconds=60))
    return list(map(proof.certificate, proofs))


def leaves(node):
    """(container, key) for everything in a certificate."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from leaves(node[key])


@pytest.mark.slow
@settings(max_examples=80)
@given(data=st.data())
def test_any_change_to_a_certificate_is_refused(certificates, data):
    original = data.draw(st.sampled_from(certificates))
    changed = copy.deepcopy(original)
    places = list(leaves(changed))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    old = container[key]
    if isinstance(old, str) and data.draw(st.booleans()):
        container[key] = data.draw(
            st.sampled_from([f"{old} + 1", f"2*{old}", old[:-1], old.replace("s", "m")])
        )
    elif data.draw(st.booleans()):
        del container[key]
    else:
        container[key] = data.draw(st.sampled_from([None, 0, [], {}, "x", "proved", "refuted", ["1"]]))
    assume(changed != original)
    with pytest.raises(Error):
        proof.verified(json.dumps(changed).encode())


@pytest.mark.slow
@settings(max_examples=80)
@given(data=st.data())
def test_no_edit_of_the_steps_proves_a_false_claim(certificates, data):
    """A forger would compute the digest and each step's results anew, so only rules and givens are edited."""
    stated = data.draw(st.sampled_from(certificates[:-1]))
    left, right = stated["claim"].split("==")
    error = data.draw(st.sampled_from(["2*({})", "({}) + 1", "-({})"]))
    moves = [(step["rule"], list(step["given"])) for step in stated["steps"]]
    for _ in range(data.draw(st.integers(0, 2))):
        _, texts = data.draw(st.sampled_from([move for move in moves[1:] if move[1]]))
        at = data.draw(st.integers(0, len(texts) - 1))
        texts[at] = data.draw(st.sampled_from([error.format(texts[at]), "0", "oo", "x", "t"]))
    with pytest.raises(proof.CertificateError):
        follow(f"{left} == {error.format(right)}", tuple(stated["assumptions"]), "proved", moves)


EXPONENTS = ["2", "3", "-1", "1/2", "3/2", "-1/2", "k", "k - 1", "2*k", "a", "a - 1", "1 - a"]
FUNCTIONS = ["exp", "log", "sqrt", "Abs", "erf", "atan", "gamma", "sign"]
FACTS = [
    "a > 0",
    "a >= 0",
    "a <= 0",
    "b > 0",
    "b >= a",
    "b < 1",
    "a < 1",
    "k >= 0",
    "k > 0",
    "a*b > 0",
    "a != b",
]
FACTS += ["a^2 < 1", "Abs(b) < a", "a + b == 1", "a + b <= 0", "a^2 + b^2 < 4", "k <= a", "exp(b) < 2"]
formulas = st.recursive(
    st.sampled_from(["a", "b", "k", "1", "2", "(1/2)", "(-1)", "pi"]),
    lambda parts: (
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*/"), parts)
        | st.builds("({})^({})".format, parts, st.sampled_from(EXPONENTS))
        | st.builds("{}({})".format, st.sampled_from(FUNCTIONS), parts)
    ),
    max_leaves=6,
)
quarters = st.integers(-8, 8).map(lambda n: Fraction(n, 4))


@settings(max_examples=80)
@given(formulas, st.fixed_dictionaries({"a": quarters, "b": quarters, "k": st.integers(-2, 3)}), st.data())
def test_normal_forms_and_signs_agree_with_numbers(formula, point, data):
    true_here = [fact for fact in FACTS if holds_at(fact, point)]
    assumptions = data.draw(st.lists(st.sampled_from(true_here), min_size=2, max_size=5))
    facts = read_statement("a + b == k", ["integer(k)", *assumptions]).facts()
    defined = attempt(read(formula), facts)
    assume(defined is not None)
    form, number = facts.form(defined), value(formula, **point)
    assume(abs(number) < 1e9)
    assert agrees(str(expression(form)), formula, point)
    assert abs(number) < 1e-20 or int(mp.sign(number)) in facts.signs(form)
