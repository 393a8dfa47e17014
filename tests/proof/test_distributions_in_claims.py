import pytest

import symbcpd as sc
from symbcpd.errors import FormulaError

MIXTURE = "Mixture([w, 1 - w], [Normal(a, 1), Exponential(1)])"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "assume"),
    [
        ("KL(Normal(m, s), Normal(0, 1))", "(s^2 + m^2 - 1)/2 - log(s)", "s > 0"),
        ("KL(Poisson(a), Poisson(b))", "a*log(a/b) + b - a", "a > 0 & b > 0"),
        ("KL(Categorical([1, 0]), Bernoulli(0.5))", "log(2)", ()),
        ("KL(Bernoulli(1), Categorical([0.75, 0.25]))", "log(4)", ()),
        ("KL(Uniform(0, 1), Uniform(0, x))", "log(x)", "x > 1"),
        ("Entropy(Gumbel(scale=b, loc=m))", "log(b) + EulerGamma + 1", "b > 0"),
        ("Entropy(Softmax([a, a]))", "log(2)", ()),
        (f"Expectation(x, x, {MIXTURE})", "w*a + 1 - w", "0 < w < 1"),
        (f"Integral(pdf({MIXTURE}, x), (x, -oo, oo))", "1", "0 < w < 1"),
        ("Expectation(Expectation(y^2, y, Normal(x, 1)), x, Normal(0, x))", "x^2 + 1", "x > 0"),
        ("Expectation(x[2], x, Dirichlet([a, 1, 2]))", "2/(a + 3)", "a > 0"),
        ("Expectation(x[0]*x[1], x, MultivariateNormal([0, 0], [[1, r], [r, 1]]))", "r", "-1 < r < 1"),
        ("Expectation(x[2], x, Multinomial(3, [0.2, 0.3, 0.5]))", "1.5", ()),
        ("Expectation(x, x, Density(2*t, t, 0, 1))", "2/3", ()),
        ("pdf(Exponential(1), -1) + pdf(Poisson(1), 1/2)", "0", ()),
    ],
)
def test_known_values_are_proved_and_others_refuted(left, right, assume):
    assert sc.prove(f"{left} == {right}", assume).verdict == "proved"
    assert sc.prove(f"{left} == {right} + 1/7", assume).verdict == "refuted"


def test_a_distribution_is_undefined_where_its_arguments_are_not_allowed():
    proof = sc.prove("Entropy(Normal(m, s)) == log(2*pi*exp(1)*s^2)/2")
    assert (proof.verdict, proof.missing) == ("refuted", ("s > 0",))
    assert sc.prove("Expectation(k, k, Bernoulli(p)) == p").verdict != "proved"  # though the sum is p


def test_a_divergence_is_undefined_where_the_second_has_no_mass():
    assert sc.prove("KL(Uniform(0, 2), Uniform(0, 1)) == -log(2)").verdict == "refuted"


def test_a_range_that_may_run_backwards_keeps_the_support():
    assert sc.prove("Integral(pdf(Exponential(1), x), (x, 0, t)) == 1 - exp(-t)").verdict != "proved"


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("KL(Normal(0, 1), Poisson(1))", "different kinds"),
        ("Entropy(Normall(0, 1))", "Did you mean 'Normal'"),
        ("Entropy(Normal(0, -1))", "needs -1 > 0"),
        ("Entropy(Density(t, t, 0, 1))", "== 1, which is not proved"),
        ("Expectation(x, Normal(0, 1))", r"Write Expectation\(f, x, P\)"),
        ("pdf(Dirichlet([1, 2]), x)", "shape"),
    ],
)
def test_misuse_is_named(formula, cause):
    with pytest.raises(FormulaError, match=cause):
        sc.prove(f"{formula} == 0")


@pytest.mark.slow
def test_an_angle_meets_only_what_lies_on_its_circle():
    claim = "KL(VonMises(m, k), Uniform(-pi, pi)) == k*besseli(1, k)/besseli(0, k) - log(besseli(0, k))"
    assert sc.prove(claim, assume="k > 0", seconds=60).verdict == "proved"
    for formula in ("KL(VonMises(0, 4), Normal(0, 1))", "KL(Uniform(-9, 9), VonMises(0, 4))"):
        with pytest.raises(FormulaError, match="where the circle is cut"):
            sc.evaluate(formula)
