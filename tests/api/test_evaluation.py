import json

import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.cli.main import main

mp = mpmath.mp.clone()
mp.dps = 40
WELL = "Normalised(exp(-x^6 + x), x, -oo, oo)"


def in_the_well(f):
    return mp.quad(lambda x: f(x) * mp.exp(-(x**6) + x), mp.linspace(-3, 3, 7))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        ("Integral(exp(-x^6 + x), (x, -oo, oo))", lambda: in_the_well(lambda x: 1)),
        (f"Expectation(x^2, x, {WELL})", lambda: in_the_well(lambda x: x * x) / in_the_well(lambda x: 1)),
        (r"\int_1^0 e^{\sin x}\,dx", lambda: -mp.quad(lambda x: mp.exp(mp.sin(x)), [0, 1])),
        ("Product(1 + 2^(-k), (k, 1, oo))", lambda: mp.fprod(1 + mp.mpf(2) ** -k for k in range(1, 150))),
        (
            "Integral(exp(-x*y - x^3), (x, 1, 2), (y, 0, 1))",
            lambda: mp.quad(lambda x: -mp.exp(-(x**3)) * mp.expm1(-x) / x, [1, 2]),
        ),
    ],
)
def test_every_enclosed_digit_is_right(formula, reference):
    found, right = sc.evaluate(formula, digits=25), reference()
    assert (found.expr, found.proof, found.guarantee, found.digits) == (None, None, "enclosed", 25)
    assert found.lower <= right + mp.mpf(10) ** -38 and right - mp.mpf(10) ** -38 <= found.upper
    assert found.text == mp.nstr(right, 25, strip_zeros=False)


def test_a_closed_form_comes_with_its_proof_and_digits():
    found = sc.evaluate("Sum(1/k^2, (k, 1, oo))")
    assert (found.expr, found.proof.verdict, found.text) == (sp.pi**2 / 6, "proved", mp.nstr(mp.zeta(2), 30))
    b = sp.Symbol("b", positive=True)
    found = sc.evaluate(sp.Integral(sp.exp(-sp.Symbol("x") / b), (sp.Symbol("x"), 0, sp.oo)))
    assert (found.expr, found.value, found.guarantee) == (b, None, "exact")


def test_closed_forms_in_any_dimension():
    declared = ["vector(m, n)", "positive_definite(S, n)"]
    found = sc.evaluate("Expectation(x @ x, x, MultivariateNormal(m, S))", declared)
    assert sc.prove(f"{found.text} == m @ m + trace(S)", declared).verdict == "proved"
    assert sc.evaluate("Integral(exp(-x @ x), (x, Reals(n)))").text == "pi**(n/2)"


def test_what_has_neither_says_so():
    found = sc.evaluate("Integral(exp(-a*x^6 + x), (x, -oo, oo))", "a > 0")
    assert (found.expr, found.value, found.guarantee) == (None, None, "none")
    with pytest.raises(sc.Error, match="not a number"):
        float(found)


@pytest.mark.slow
def test_an_enclosure_around_zero_claims_no_digit():
    found = sc.evaluate("Integral(exp(sin(x)), (x, 0, 1)) - Integral(exp(sin(1 - x)), (x, 0, 1))", digits=5)
    assert (found.value, found.guarantee) == (None, "bounded")
    assert found.lower <= 0 <= found.upper


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("Integral(1/x, (x, 0, 1))", "diverges or is undefined"),
        ("Integral(exp(x^3)*sqrt(x)^2, (x, -1, 1))", "diverges or is undefined"),
        ("Integral(exp(-a*x^2), (x, -oo, oo))", "if a > 0"),
        ("Integral(exp(-x), (x, 0, inf))", "Write oo"),
        ("1 == 1", "use prove"),
    ],
)
def test_what_has_no_value_is_an_error(formula, cause):
    with pytest.raises(sc.Error, match=cause):
        sc.evaluate(formula)


def test_normalise_falls_back_on_digits():
    found = sc.normalise("exp(-x^6 + x)", "x", digits=20)
    assert (found.proof, found.guarantee) == (None, "enclosed")
    assert str(found.coefficient) == mp.nstr(1 / in_the_well(lambda x: 1), 20, strip_zeros=False)


def test_the_command(capsys, tmp_path):
    assert main(["evaluate", "Integral(exp(-x^6 + x), (x, -oo, oo))", "--digits", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == mp.nstr(in_the_well(lambda x: 1), 8)
    path = str(tmp_path / "value.json")
    assert main(["evaluate", "--assume", "a > 0", r"\int_0^\infty e^{-ax} dx", "-o", path]) == 0
    assert sc.load_proof(path).claim.endswith("== 1/a")
    assert main(["evaluate", "Integral(exp(-a*x^6 + x), (x, -oo, oo))", "--assume", "a > 0"]) == 3


@pytest.mark.parametrize(
    "formula",
    [
        "Sum((k - 3)/(k - 3)*exp(-k^3), (k, 0, oo))",
        "Integral(exp(log(x - 1/1000))*exp(-x^3 - x), (x, 0, 1))",
        "Integral(sin(asin(x))*exp(-x^3 - x), (x, 0, 2))",
        pytest.param("Integral(((-1)^x)^0*exp(-x^3 - x), (x, 0, 2))", marks=pytest.mark.slow),
    ],
)
def test_a_formula_has_no_digits_if_an_undefined_part_of_it_cancels(formula):
    try:
        assert sc.evaluate(formula).value is None
    except sc.Error as error:
        assert "undefined" in str(error)
