"""The bound on every posterior, as claims for the checker. `derivations/posterior_bound.md` explains them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from symbcpd.network.distributions.record import Lemma
from symbcpd.proof import ProofRecord, prove
from symbcpd.proof.checker.proofs import PROVED, UNDECIDED

_SECONDS = 120  # each takes under a second, and the verdict must not depend on how busy the machine is


def _total(term: str, index: str = "i", size: str = "n") -> str:
    return f"Sum({term}, ({index}, 0, {size} - 1))"


def _lemma(subject: str, claim: str, vectors: str, *assumptions: str) -> Lemma:
    return Lemma(subject, claim, (*(f"vector({name}, n)" for name in vectors), *assumptions))


_EXCESS = "(1 + l)*(p + s)/(1 + m) - p"
_MIXED = "(p + k*r)/(1 + k)"

LEAK = (
    _lemma(
        "the total weight of a grid of bumps, with one more axis",
        f"{_total(_total('u[i]*v[j]', 'j', 'k'))} <= T*t",
        "u",
        *("vector(v, k)", "u >= 0", "v >= 0", f"{_total('u[i]')} <= T", f"{_total('v[j]', 'j', 'k')} <= t"),
    ),
    _lemma(
        "the mass of a finite row under its own bumps",
        f"{_total(_total('p[i]*W[i, j]', 'j'))} <= t",
        "p",
        *("matrix(W, n, n)", "p >= 0", f"{_total('p[i]')} == 1", "W @ ones(n) <= t"),
    ),
    _lemma(
        "a weighted sum of rows",
        f"{_total('u[i]*f[i]')} <= t*T",
        "uf",
        "u >= 0",
        "f <= t",
        f"{_total('u[i]')} == T",
    ),
)
"""That 1 + leak is at most the product of the totals on each axis."""

NODE = (
    _lemma("a row's excess is not negative", f"{_EXCESS} >= 0", "", "p >= 0", "s >= 0", "0 <= m <= l"),
    _lemma(
        "a row's excess has the mass l",
        _total(f"(1 + l)*(p[i] + s[i])/(1 + {_total('s[j]', 'j')}) - p[i]") + " == l",
        "ps",
        *("s >= 0", f"{_total('p[i]')} == 1"),
    ),
    _lemma("a density's excess", f"{_EXCESS} <= l*c", "", "0 <= p <= c", "0 <= s <= m*c", "0 <= m <= l"),
    _lemma(
        "a positive table's excess",
        f"{_EXCESS} <= ((1 + l)*(1 + l/a) - 1)*p",
        "",
        *("0 < a <= p", "0 <= s <= m <= l"),
    ),
)

SPLIT = (
    _lemma(
        "the joint's excess is not negative, with one more node",
        "p*P <= (1 + l)*(1 + L)*q*Q",
        "",
        *("0 <= P <= (1 + L)*Q", "0 <= p <= (1 + l)*q"),
    ),
    _lemma(
        "a joint has mass 1, with one more node",
        f"{_total('q[i]*Q[i]')} == 1",
        "qQ",
        *("Q == 1", f"{_total('q[i]')} == 1"),
    ),
    _lemma(
        "the unified joint is a mixture of the model and a distribution R",
        f"(R >= 0) & ({_total('R[i]')} == 1) & (Q == (P + L*R)/(1 + L))",
        "PQ",
        *("L > 0", "P <= (1 + L)*Q", f"{_total('P[i]')} == 1", f"{_total('Q[i]')} == 1"),
        "R == ((1 + L)*Q - P)/L",
    ),
    _lemma(
        "so is its posterior",
        f"(P*p + L*R*r)/(P + L*R) == {_MIXED}",
        "",
        *("P > 0", "L >= 0", "R >= 0", "k == L*R/P"),
    ),
)

RARE_EVIDENCE = (
    _lemma(
        "the excess of the evidence, with one more node",
        _total("(p[i] + d[i])*(P[i] + D[i]) - p[i]*P[i]")
        + f" <= L*M*{_total('p[i] + d[i]')} + M*{_total('d[i]')}",
        "pdPD",
        *("p >= 0", "d >= 0", "P <= M", "D <= L*M"),
    ),
    _lemma(
        "it stays within L M",
        "L*M*(a + b) + M*b <= ((1 + l)*(1 + L) - 1)*c*M",
        "",
        *("a <= c", "b <= l*c", "L >= 0", "M >= 0"),
    ),
    _lemma(
        "the odds for probable evidence", "L*R/P <= L*M/least", "", "L >= 0", "0 <= R <= M", "0 < least <= P"
    ),
)

ANY_EVIDENCE = (
    _lemma(
        "the ratio of the joints, with one more node",
        "q*Q <= (1 + h)*(1 + K)*p*P",
        "",
        *("0 <= Q <= (1 + K)*P", "0 <= q <= (1 + h)*p"),
    ),
    _lemma(
        "the odds for any evidence", f"{_total('L*R[i]')} <= K*{_total('P[i]')}", "PR", "P + L*R <= (1 + K)*P"
    ),
)

LIMITS = (
    _lemma("the error", f"Abs({_MIXED} - p) <= K/(1 + K)", "", "0 <= p <= 1", "0 <= r <= 1", "0 <= k <= K"),
    _lemma(
        "the relative error",
        "-K*p <= (p + x)/(1 + k) - p <= K*p",
        "",
        *("p >= 0", "0 <= k <= K", "0 <= x <= K*p"),
    ),
)


@dataclass(frozen=True)
class BoundProof:
    """The checked steps of the bound. The inductions that join them, over axes and nodes, are not checked."""

    lemmas: Mapping[str, ProofRecord]
    """Each step's proof, by what it says."""

    @property
    def verdict(self) -> str:
        """It is "proved" if every lemma is, and else "undecided"."""
        return PROVED if all(proof.verdict == PROVED for proof in self.lemmas.values()) else UNDECIDED

    def __repr__(self) -> str:
        return f"<BoundProof of {len(self.lemmas)} lemmas: {self.verdict}>"


@cache
def bound_proof() -> BoundProof:
    lemmas = (*LEAK, *NODE, *SPLIT, *RARE_EVIDENCE, *ANY_EVIDENCE, *LIMITS)
    return BoundProof(
        {subject: prove(claim, assumed, seconds=_SECONDS) for subject, claim, assumed in lemmas}
    )
