import random

import mpmath
import pytest

import symbcpd as sc
from symbcpd.errors import FormulaError
from symbcpd.proof.checker.proofs import CertificateError, follow

EULER = "Integral(1/(x + sqrt(1 + x^2))^n, (x, 0, oo)) == n/(n^2 - 1)"
GAUSS = "Integral(exp(-a*x^2), (x, -oo, oo)) == sqrt(pi/a)"


@pytest.fixture(scope="module")
def euler():
    return sc.prove(EULER, "n > 1", substitute="x = (t - 1/t)/2, 1, oo")


def rules(proof):
    return [step.rule for step in proof.steps]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claim", "offer", "given"),
    [
        ("Integral(sqrt(1 - x^2), (x, -1, 1)) == pi/2", "x = sin(t)", "sin(t)"),
        ("Integral(x*exp(-x^2), (x, 0, oo)) == 1/2", r"$u = x^{2}$", "sqrt(u)"),
        ("Integral(exp(-x*exp(x))*(1 + x)*exp(x), (x, 0, oo)) == 1", "u = x*exp(x)", "-exp(-x*exp(x))"),
    ],
)
def test_an_offered_substitution_is_taken(claim, offer, given):
    proof = sc.prove(claim, substitute=offer)
    assert proof.verdict == "proved"
    assert given in proof.steps[1].given


def test_a_substitution_that_is_not_one_to_one_proves_nothing():
    assert sc.prove("Integral(x^2, (x, -1, 1)) == 0", substitute="u = x^2").verdict == "refuted"


def test_a_lemma_is_matched_and_its_proof_carried_along(euler, tmp_path):
    proof = sc.prove(
        "Integral(5/(y + sqrt(1 + y^2))^(2*a), (y, 0, oo)) == 10*a/(4*a^2 - 1)", "a > 1", use=euler
    )
    assert proof.verdict == "proved"
    assert "lemma" in rules(proof)
    proof.save(tmp_path / "alone.json")
    assert sc.verify(tmp_path / "alone.json")


def test_a_lemma_is_not_used_outside_its_assumptions(euler):
    assert (
        sc.prove("Integral(1/(y + sqrt(1 + y^2))^(1/2), (y, 0, oo)) == -2/3", use=euler).verdict == "refuted"
    )


def test_an_inequality_as_a_lemma_at_given_values():
    bound = sc.prove("log(x) <= x - 1", "x > 0")
    proof = sc.prove("b*log(a/b) <= a - b", ["a > 0", "b > 0"], use=(bound, {"x": "a/b"}))
    assert (proof.verdict, rules(proof)[1]) == ("proved", "lemma")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"substitute": "t^2"}, "gives no variable"),
        ({"substitute": "x = t, 0"}, "two ends"),
        ({"use": "a"}, "no lemma"),
    ],
)
def test_bad_offers_are_named(options, cause):
    with pytest.raises(FormulaError, match=cause):
        sc.prove("1 == 1", **options)


def test_no_false_instance_of_a_lemma_passes():
    """A random slip in the lemma, its needs, its point, its multiple or the range, against mpmath."""
    steps = [(step.rule, step.given) for step in sc.prove(GAUSS, "a > 0").steps[1:]]
    draw, passed = random.Random(0), 0

    def slip(right, *wrong):
        return draw.choice(wrong) if draw.random() < 0.2 else right

    for _ in range(40):
        a, c, lo = draw.choice([1, 2, 3, -1]), draw.choice([1, 2]), slip("-oo", "0")
        statement, needs = slip(GAUSS, GAUSS + "*2"), slip("a > 0", "True", "a < 0")
        at, multiple = slip(a, a + 1, -a), slip(c, c + 1)
        total = f"{multiple}*sqrt(pi/{at})" + "*2" * (statement != GAUSS)
        moves = [
            ("evaluate", ()),
            ("lemma", (statement, needs, str(multiple), "a", str(at))),
            *steps,
            ("algebra", ()),
        ]
        try:
            follow(f"Integral({c}*exp(-({a})*y^2), (y, {lo}, oo)) == {total}", (), "proved", moves)
        except CertificateError:
            continue
        passed += 1
        value = mpmath.quad(
            lambda y, a=a, c=c: c * mpmath.exp(-a * y * y), [0 if lo == "0" else -mpmath.inf, mpmath.inf]
        )
        assert mpmath.almosteq(
            value, multiple * mpmath.sqrt(mpmath.pi / at) * (1 + (statement != GAUSS)), 1e-10
        )
    assert 5 < passed < 30


@pytest.mark.slow
def test_no_false_comparison_follows_from_a_lemma():
    steps = [(step.rule, step.given) for step in sc.prove("log(x) <= x - 1", "x > 0").steps[1:]]
    draw, passed = random.Random(0), 0
    for _ in range(30):
        at, shift = draw.choice(["a", "2*a", "a - 1"]), draw.choice([0, 1, 1, 2])
        given = (
            f"log(x) <= x - {draw.choice([1, 1, shift])}",
            draw.choice(["x > 0"] * 3 + ["True"]),
            "1",
            "x",
            at,
        )
        moves = [("witness", ("a", "2")), ("lemma", given), *steps, ("algebra", ())]
        try:
            follow(f"log({at}) <= {at} - {shift}", ("a > 0",), "proved", moves)
        except CertificateError:
            continue
        passed += 1
        for a in map(mpmath.mpf, (0.25, 0.5, 1, 2)):
            x = {"a": a, "2*a": 2 * a, "a - 1": a - 1}[at]
            assert x > 0 and mpmath.log(x) <= x - shift
    assert 3 < passed < 25
