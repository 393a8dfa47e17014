"""Claims about vectors and matrices of any size."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.proof.checker.proofs import CertificateError, follow


def cases():
    for line in (Path(__file__).parent.parent / "cases" / "array_claims.txt").read_text().splitlines():
        if line.startswith("["):
            assumed = line[1:-1].split("; ")
        elif not line.startswith("#"):
            yield *line.split(": ", 1), assumed


CASES = [
    pytest.param(*case, id=case[1][:70], marks=[pytest.mark.slow] * bool(at % 12))
    for at, case in enumerate(cases())
]
SQUARE = ["matrix(A, n, n)", "matrix(B, n, n)"]
VECTORS = ["vector(x, n)", "vector(y, n)"]


@pytest.mark.parametrize(("verdict", "claim", "assumed"), CASES)
def test_a_textbook_claim_gets_its_verdict(verdict, claim, assumed):
    proof = sc.prove(claim, assumed, seconds=120)
    assert proof.verdict == verdict, proof.reason
    assert verdict.capitalize() in str(proof)


def test_a_counterexample_has_small_arrays_at_which_the_claim_fails(tmp_path):
    proof = sc.prove("A @ B == B @ A", SQUARE)
    a, b = (sp.Matrix(proof.counterexample[name].tolist()) for name in "AB")
    assert proof.counterexample["n"] == 2 and a * b != b * a
    proof.save(tmp_path / "proof.json")
    assert sc.load_proof(tmp_path / "proof.json").counterexample == proof.counterexample


@pytest.mark.parametrize(
    ("claim", "assumed", "missing"),
    [
        ("A @ inv(A) == eye(n)", SQUARE[:1], "det(A) != 0"),
        ("Sum(x[i]/x[i], (i, 0, n - 1)) == n", VECTORS[:1], "x != 0"),
        (
            "Integral(exp(-x @ A @ x), (x, Reals(n))) == sqrt(pi^n/det(A))",
            ["symmetric(A, n)"],
            "positive_definite(A, n)",
        ),
    ],
)
def test_what_a_claim_needs_is_never_assumed(claim, assumed, missing):
    proof = sc.prove(claim, assumed, seconds=120)
    assert (proof.verdict, proof.missing) == ("refuted", (missing,))


def test_a_wrong_constant_is_refuted_with_the_right_one():
    assumed = ["positive_definite(S, n)"]
    proof = sc.prove("Integral(exp(-x @ S @ x), (x, Reals(n))) == sqrt(pi/det(S))", assumed, seconds=120)
    right = proof.correction.claim.partition(" == ")[2]
    assert (
        proof.verdict == "refuted" and sc.prove(f"{right} == sqrt(pi^n/det(S))", assumed).verdict == "proved"
    )


@pytest.mark.parametrize(
    ("claim", "verdict", "words"),
    [
        ("A^2 == A @ A", "refuted", "element by element"),
        ("Sum(A[i, i], (i, 1, n)) == trace(A)", "undecided", "from 0"),
    ],
)
def test_a_likely_misreading_is_named(claim, verdict, words):
    proof = sc.prove(claim, SQUARE[:1], seconds=120)
    assert proof.verdict == verdict and words in proof.reason


@pytest.mark.parametrize(
    ("cpd", "size", "theorem"),
    [
        ("Mixture([0.3, 0.7], [Normal(0, 1), Normal(2, 3)])", {}, "Integral(Sum("),
        ("MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]])", {"size": 2}, "Reals(n)"),
        ("Dirichlet([1, 2])", {"size": 2}, "Simplex(n)"),
    ],
)
def test_a_model_rests_on_a_theorem_for_any_size(cpd, size, theorem):
    found = sc.prove(sc.Model.from_dict({"nodes": {"X": {"cpd": cpd, **size}}}), seconds=120)["X"]
    assert found.verdict == "proved"
    assert any(theorem in finding.proof.claim for finding in found.findings if finding.proof)


@pytest.mark.parametrize(
    ("claim", "assumed", "words"),
    [
        ("A @ C == C @ A", SQUARE, "C is a scalar"),
        ("A @ x == x", ["matrix(A, n, k)", "vector(x, n)"], "A is n by k and x is a vector of size n"),
        ("A + x == A", [*SQUARE, *VECTORS], "element by element"),
        ("det(A) == 1", ["matrix(A, n, k)"], "det needs a square matrix"),
        ("trcae(A) == 1", SQUARE, "not a function"),
        ("Max(x) >= x[0]", VECTORS, "two arguments or more"),
        ("x @ y > 0", [*VECTORS, "x[i] > 0"], "Leave the index out"),
        ("trace(A) == 1", ["matrix(A, n/2, n/2)"], "is no size"),
        ("x @ x", VECTORS, "neither true nor false"),
        ("x @ x > 0", ["vector(x, n)", "vector(x, k)"], "x is a vector of size n"),
    ],
)
def test_a_claim_whose_shapes_do_not_fit_is_an_error(claim, assumed, words):
    with pytest.raises(sc.Error, match=words):
        sc.prove(claim, assumed)


WITNESS = ("array_witness", ("A", "[[1]]", "B", "[[1]]", "n", "1"))


@pytest.mark.parametrize(
    ("claim", "steps", "words"),
    [
        ("A @ B == B @ A", [("matrix_algebra", ())], "different power series"),
        ("inv(A) @ A == B - B + eye(n)", [("matrix_algebra", ())], "cannot show"),
        ("A == B", [("trace_identity", ("trace(A @ A @ B @ B) == trace(A @ B @ A @ B)",))], "power series"),
        ("A == B", [("trace_identity", ("trace(A @ B) == trace(B @ A) + 1",))], "constant"),
        ("A == B", [("determinant_identity", ("A + B", "-1", "A", "1"))], "different power series"),
        ("A == B", [("definite_form", ("A + B == A.T @ A",))], "different power series"),
        ("A == B", [("not_negative", ("trace(A @ A)",))], "cannot show"),
        ("A == B", [("not_negative", ("A", "B"))], "cannot show"),
        ("A == B", [("fixed_size", ())], "no whole number"),
    ],
)
def test_the_checker_refuses_a_forged_step(claim, steps, words):
    with pytest.raises(CertificateError, match=words):
        follow(claim, tuple(SQUARE), "proved", [WITNESS, *steps])


@pytest.mark.parametrize("value", ["[[-1]]", "[[1, 2], [2, 1]]", "[[1, 0], [0, 1]]", "[[1/0]]"])
def test_a_counterexample_must_meet_the_declarations(value):
    steps = [("array_witness", ("S", value, "n", "1")), ("small_size", ()), ("contrary", ()), ("algebra", ())]
    with pytest.raises(CertificateError, match="step 1 fails"):
        follow("trace(S) > 5", ("positive_definite(S, n)",), "refuted", steps)


@pytest.mark.slow
def test_a_certificate_verifies_without_sympy_and_not_once_it_is_edited(tmp_path):
    path = tmp_path / "proof.json"
    claim = "Integral(exp(-x @ inv(S + T) @ x/2), (x, Reals(n))) == sqrt(det(2*pi*S + 2*pi*T))"
    sc.prove(claim, ["positive_definite(S, n)", "positive_definite(T, n)"]).save(path)
    script = "import sys; sys.modules['sympy'] = None; import symbcpd; print(symbcpd.verify(sys.argv[1]))"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "True"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"claim": claim.replace("S + T", "S")}))
    with pytest.raises(CertificateError):
        sc.load_proof(path)
