"""The claims, in any dimension, that make a mixture or a distribution of vectors a distribution."""

from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.record import Lemma

_GAUSSIAN = ("vector(m, n)", "positive_definite(S, n)")
_WEIGHTS = ("vector(w, K)", "w >= 0", "Sum(w[k], (k, 0, K - 1)) == 1")
# For each family of vectors: a member of any size, what its arguments meet, and what a value x does.
_FAMILIES = {
    "MultivariateNormal": ("MultivariateNormal(m, S)", _GAUSSIAN, ()),
    "Normal": ("Normal(m, s)", ("vector(m, n)", "vector(s, n)", "s > 0"), ()),
    "MultivariateT": ("MultivariateT(m, S, nu)", (*_GAUSSIAN, "nu > 0"), ()),
    "Dirichlet": ("Dirichlet(a)", ("vector(a, n)", "a > 0"), ("x > 0", "Sum(x[i], (i, 0, n - 1)) == 1")),
}
_MULTINOMIAL = (
    Lemma(
        "Multinomial has mass 1 (by induction: two elements merge into one)",
        "Sum(p^k*q^(r - k)/(factorial(k)*factorial(r - k)), (k, 0, r)) == (p + q)^r/factorial(r)",
        ("p > 0", "q > 0", "integer(r)", "r >= 0"),
    ),
    Lemma(
        "Multinomial is not negative, at any size",
        "factorial(r)*Product(p[i]^x[i]/factorial(x[i]), (i, 0, n - 1)) >= 0",
        ("vector(p, n)", "vector(x, n)", "p >= 0", "x >= 0", "r >= 0"),
    ),
)
_MIXTURE = (
    Lemma(
        "a Mixture of any number of components, each of mass 1, has mass 1",
        "Sum(w[k]*mass[k], (k, 0, K - 1)) == 1",
        (*_WEIGHTS, "vector(mass, K)", "mass == 1"),
    ),
    Lemma(
        "a Mixture of any number of components, none negative, is not negative",
        "Sum(w[k]*f[k], (k, 0, K - 1)) >= 0",
        (*_WEIGHTS, "vector(f, K)", "f >= 0"),
    ),
)
_NORMAL_MIXTURE = Lemma(
    "a Mixture of any number of normals has mass 1",
    "Integral(Sum(w[k]*pdf(Normal(m[k], s[k]), x), (k, 0, K - 1)), (x, -oo, oo)) == 1",
    (*_WEIGHTS, "vector(m, K)", "vector(s, K)", "s > 0"),
)


def of(whole: Distribution) -> tuple[Lemma, ...]:
    """What is to be proved of a mixture, besides its components; or of a distribution of vectors."""
    if isinstance(whole, Mixture):
        are_normal = all(
            isinstance(part, FamilyMember) and part.family == "Normal" for part in whole.components
        )
        return (_NORMAL_MIXTURE, _MIXTURE[1]) if are_normal else _MIXTURE
    if whole.family == "Multinomial":
        return _MULTINOMIAL
    member, assumed, inside = _FAMILIES[whole.family]
    name = "a Normal vector" if whole.family == "Normal" else whole.family
    return (
        Lemma(f"{name} has mass 1, at any size", f"Expectation(1, x, {member}) == 1", assumed),
        Lemma(f"{name} is not negative", f"pdf({member}, x) >= 0", (*assumed, "vector(x, n)", *inside)),
    )
