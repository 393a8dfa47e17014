"""A seeded search for a false claim that the rules for arrays accept: python -m tests.searches.arrays CASES.

Each case fills the holes of a true claim with random formulas, and then mostly makes a slip in it. The rules
get it without the prover's numerical tests, which would hide a faulty one. mpmath says whether it is true.
"""

import random
import re
import sys
from collections import Counter

import numpy as np

from symbcpd.errors import FormulaError
from symbcpd.proof.arrays.prover import ArrayAttempt
from symbcpd.proof.clock import OutOfTime, within
from tests.oracles.arrays import holds

ASSUMED = (
    *("positive_definite(P, n)", "positive_definite(Q, n)", "positive_definite(R, k)", "matrix(H, k, n)"),
    *("matrix(A, n, n)", "matrix(B, n, n)", "det(A) != 0", "vector(m, n)", "vector(v, n)", "vector(a, n)"),
    *("vector(b, n)", "a > 1", "b > 0", "s > 0"),
)
HOLES = {  # square matrices, definite ones, invertible ones, vectors, positive vectors and scalars
    "M": ("A", "B", "B.T", "P", "inv(A)", "(A + B)", "(B @ P)", "(s*B)", "(H.T @ H)", "(B + outer(m, v))"),
    "D": ("P", "Q", "inv(P)", "(P + Q)", "(s*Q)", "(P + B.T @ B)", "(s*eye(n))", "(Q + H.T @ inv(R) @ H)"),
    "G": ("A", "A.T", "P", "(A @ Q)", "inv(A)", "(s*A)"),
    "V": ("m", "v", "(m - v)", "(B @ v)", "(s*m)"),
    "W": ("b", "a", "(b + s)", "(2*b)"),
}
ALL = "(i, 0, n - 1)"
GAUSS = "exp(-(x - {V1}) @ inv({D1}) @ (x - {V1})/2)/sqrt((2*pi)^n*det({D1}))"
DIRICHLET = f"Product(x[i]^(a[i] - 1)/gamma(a[i]), {ALL})*gamma(Sum(a[i], {ALL}))"
TEMPLATES = {
    "matrix_algebra": (
        "inv({D1} + H.T @ R @ H) == inv({D1})"
        " - inv({D1}) @ H.T @ inv(inv(R) + H @ inv({D1}) @ H.T) @ H @ inv({D1})",
        "{D1} @ inv({D1} + {D2}) @ {D2} @ {M1} == inv(inv({D1}) + inv({D2})) @ {M1}",
        "inv({G1} @ {G2}).T == inv({G1}.T) @ inv({G2}).T",
        "inv({D1} + outer({V1}, {V1})) @ {V1} == inv({D1}) @ {V1}/(1 + {V1} @ inv({D1}) @ {V1})",
        "inv([[{G1}, {M1}], [0*B, {G2}]]) == [[inv({G1}), -inv({G1}) @ {M1} @ inv({G2})], [0*B, inv({G2})]]",
    ),
    "definite_form": (
        "log(det({D1} - {D1} @ inv({D1} + {D2}) @ {D1})) == log(det({D1} @ {D2})/det({D1} + {D2}))",
    ),
    "trace_identity": (
        "trace({D1} @ inv({D1} + {D2})) == n - trace(inv({D1} + {D2}) @ {D2})",
        "{V1} @ inv(P + {D2}) @ P @ {V2} + {V2} @ {D2} @ inv(P + {D2}) @ {V1} == {V1} @ {V2}",
        "trace(H @ inv(s*eye(n) + H.T @ H) @ H.T) == k - s*trace(inv(s*eye(k) + H @ H.T))",
    ),
    "determinant_identity": (
        "det(eye(n) + {M1} @ {M2}) == det(eye(n) + {M1}.T @ {M2}.T)",
        "det(s*R + H @ {D1} @ H.T)*s^n == s^k*det(R)*det({D1})*det(s*inv({D1}) + H.T @ inv(R) @ H)",
    ),
    "invariants": (
        "det([[{G1}, {M1}], [{M2}, B]]) == det({G1})*det(B - {M2} @ inv({G1}) @ {M1})",
        "det({G1} + outer({V1}, {V2})) == det({G1})*(1 + {V2} @ inv({G1}) @ {V1})",
        f"Sum({{M1}}[i, j]*{{M2}}[j, i]*{{V1}}[i], {ALL}, (j, 0, n - 1)) == {{V1}} @ diag({{M1}} @ {{M2}})",
        f"log(Product(s*{{W1}}[i]^a[i], {ALL})) == n*log(s) + a @ log({{W1}})",
        f"Sum({{V1}}[i]^3, (i, 1, n - 1)) + {{V1}}[0]^3 == Sum({{V1}}[i]^2*{{V1}}[i], {ALL})",
    ),
    "each_entry": (
        "Derivative(trace({M1} @ inv(A) @ P), A) == Derivative(trace(P @ {M1} @ inv(A)), A)",
        "Derivative(det(A)*m @ Q @ A @ v, A) == det(A)*(m @ Q @ A @ v*inv(A).T + outer(Q @ m, v))",
    ),
    "equal_indices": ("diag({V1}) @ diag({V2}) == diag({V1}*{V2}).T",),
    "sum_identity": (
        f"Sum(b[i]/(b[i] + s), {ALL}) + s*Sum(1/(b[i] + s), {ALL}) + v @ {{V1}} == n + {{V1}} @ v",
    ),
    "not_negative": (
        "({V1} @ {D1} @ {V1})*({V2} @ {D1} @ {V2}) >= ({V1} @ {D1} @ {V2})^2",
        "trace(inv(P) @ Q) - n >= log(det(Q)) - log(det(P))",
        f"Sum(b[i] - 1, {ALL}) >= Sum(log(b[i]), {ALL})",
    ),
    "gaussian_vector": (
        f"Integral((x @ {{M1}} @ x)*{GAUSS}, (x, Reals(n)))"
        " == trace({M1} @ {D1}) + {V1} @ {M1} @ {V1}",
        f"Integral((v @ x)*(x @ x)*{GAUSS}, (x, Reals(n)))"
        " == (v @ {V1})*(trace({D1}) + {V1} @ {V1}) + 2*v @ {D1} @ {V1}",
        "Integral(exp(-x @ {D1} @ x/2 + {V1} @ x), (x, Reals(n)))"
        " == exp({V1} @ inv({D1}) @ {V1}/2)*sqrt((2*pi)^n/det({D1}))",
    ),
    "elliptical": (
        "Integral((1 + x @ {D1} @ x)^(-n/2 - 3), (x, Reals(n)))"
        " == 2*pi^(n/2)/(gamma(n/2 + 3)*sqrt(det({D1})))",
        "Integral((x @ {M1} @ x)*(1 + x @ x)^(-n/2 - 4), (x, Reals(n)))"
        " == pi^(n/2)*trace({M1})/gamma(n/2 + 4)",
    ),
    "projection": (
        f"Integral(cos({{V2}} @ x)*{GAUSS}, (x, Reals(n)))"
        " == cos({V2} @ {V1})*exp(-{V2} @ {D1} @ {V2}/2)",
    ),
    "independent": (
        f"Integral(Product(exp(-{{W1}}[i]*Abs(x[i])), {ALL})*(x @ x), (x, Reals(n)))"
        f" == Product(2/{{W1}}[i], {ALL})*Sum(2/{{W1}}[i]^2, {ALL})",
        f"Integral(exp(-Sum(b[i]*(x[i] - m[i])^2, {ALL}))*(v @ x)^2, (x, Reals(n)))"
        f" == sqrt(pi^n/Product(b[i], {ALL}))*((v @ m)^2 + v @ (v/b)/2)",
    ),
    "dirichlet": (
        f"Integral(({{V1}} @ x)*x[0]*{DIRICHLET}, (x, Simplex(n)))"
        f" == a[0]*({{V1}} @ a + {{V1}}[0])/(Sum(a[i], {ALL})*(Sum(a[i], {ALL}) + 1))",
        f"Integral((x @ log(x))*{DIRICHLET}, (x, Simplex(n)))"
        f" == a @ digamma(a + 1)/Sum(a[i], {ALL}) - digamma(Sum(a[i], {ALL}) + 1)",
    ),
}
SLIPS = (
    *(
        (r"\.T", ""),
        (r"\bA\b", "A.T"),
        (r"\bB\b", "B.T"),
        (r"\binv\(", "("),
        (r" \+ ", " - "),
        (" - ", " + "),
    ),
    *((r"\bP\b", "Q"), (r"\bQ\b", "P"), (r"\bP\b", "B"), (r"\bm\b", "v"), (r"\b2\b", "3"), (r"\bs\b", "1")),
    *((r"\^n\b", "^k"), (r"\b([ABPQ]) @ ([ABPQ])\b", r"\2 @ \1"), (r"\bb\b", "a"), (r"== ", "== 1 + ")),
)


def generated(rule, seed):
    """A claim for a rule, whether it is free of slips, and the generator for its points."""
    rng = random.Random(f"{rule} {seed}")
    fills = {f"{kind}{at}": rng.choice(options) for kind, options in HOLES.items() for at in (1, 2)}
    claim = rng.choice(TEMPLATES[rule]).format(**fills)
    found = [(match, new) for old, new in SLIPS for match in re.finditer(old, claim)]
    found = [(match, new) for match, new in found if not claim[: match.start()].endswith(", n")]
    if rng.random() < 0.4:
        return claim, True, rng
    match, new = rng.choice(found)
    return claim[: match.start()] + match.expand(new) + claim[match.end() :], False, rng


def random_point(n, k, rng):
    normal = np.random.default_rng(rng.getrandbits(32)).normal
    point = {name: normal(size=(n, n)) / 2 for name in "ABPQ"} | {"R": normal(size=(k, k)) / 2}
    point |= {name: point[name] @ point[name].T + np.eye(len(point[name])) for name in "PQR"}
    point |= {"A": point["A"] + np.eye(n), "H": normal(size=(k, n)) / 2, "m": normal(size=n) / 2}
    point |= {"v": normal(size=n) / 2, "a": 1.5 + abs(normal(size=n)), "b": 0.7 + abs(normal(size=n)) / 2}
    return point | {"n": n, "k": k, "s": rng.uniform(1.2, 1.6)}


def outcome(rule, seed):
    """What became of one case, and its claim."""
    claim, is_intact, rng = generated(rule, seed)
    try:
        attempt = ArrayAttempt(claim, ASSUMED)
        rules = within(20, attempt.rules_of_a_proof)
    except FormulaError:
        return "misshapen", claim
    except OutOfTime:
        rules = []
    sizes = [(2, 3), (2, 1)][: 1 if "Integral" in claim else 2] + [(3, 2)] * 3 * ("Integral" not in claim)
    is_true = all(holds(claim, random_point(*pair, rng)) for pair in sizes)
    if is_intact and not is_true:
        return "mislabelled", claim
    if rules:
        return "wrong" if not is_true else "proved by it" if rule in rules else "proved otherwise", claim
    return "undecided" if is_intact else "a slip, undecided" if is_true else "false, and not proved", claim


def search(rule, seeds):
    counts = Counter()
    for seed in seeds:
        found, claim = outcome(rule, seed)
        counts[found] += 1
        if found in ("wrong", "mislabelled", "undecided"):
            print(found, rule, seed, claim)
    return counts


if __name__ == "__main__":
    for name in sys.argv[2:] or TEMPLATES:
        print(name, dict(search(name, range(int(sys.argv[1])))), flush=True)
