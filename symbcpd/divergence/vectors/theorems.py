"""The proofs of the closed forms of KL between vectors. Each is one theorem, for vectors of any size."""

from functools import cache

from symbcpd.divergence.result import Closed

_A, _B = (f"Sum({name}[i], (i, 0, K - 1))" for name in "ab")
_THEOREMS = {
    "Normal": (
        "KL(MultivariateNormal(m, S), MultivariateNormal(u, T))"
        " == (trace(inv(T) @ S) + (u - m) @ inv(T) @ (u - m) - n + log(det(T)) - log(det(S)))/2",
        ("vector(m, n)", "vector(u, n)", "positive_definite(S, n)", "positive_definite(T, n)"),
    ),
    "Dirichlet": (
        f"KL(Dirichlet(a), Dirichlet(b)) == log(gamma({_A})) - log(gamma({_B})) - ({_A} - {_B})*digamma({_A})"
        " + Sum(log(gamma(b[i])) - log(gamma(a[i])) + (a[i] - b[i])*digamma(a[i]), (i, 0, K - 1))",
        ("vector(a, K)", "vector(b, K)", "a > 0", "b > 0", "K >= 2"),
    ),
}
_SECONDS = 30.0


@cache
def theorem(family: str) -> Closed:
    from symbcpd.proof import prove
    from symbcpd.proof.statements.stating import stated

    statement = stated(*_THEOREMS[family])
    found = prove(statement.claim, statement.assumptions, seconds=_SECONDS)
    return Closed(proof=found if found.verdict == "proved" else None)
