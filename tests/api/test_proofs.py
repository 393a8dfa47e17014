import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import flint
import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.cli.main import main

GAUSSIAN = "Integral(exp(-x^2/(2*s^2)), (x, -oo, oo))"
ENDLESS = "(x + y + z + 1)^1000 == x"


def test_a_definite_integral_with_decimals_has_the_right_sign():
    integral = "Integral(exp(-0.6*x^2), (x, -2, -1/2))"
    assert sc.prove(f"Abs({integral} - 0.635466891331601) < 1e-15").verdict == "proved"
    assert sc.prove(f"{integral} < 0").verdict == "refuted"


def test_a_shifted_cauchy_integral_is_not_zero():
    integral = "Integral(1/(4 + (x - a)^2), (x, -oo, oo))"
    assert sc.prove(f"{integral} == pi/2").verdict == "proved"
    assert sc.prove(f"{integral} == 0").correction.claim == f"{integral} == pi/2"


def test_sympy_objects_bring_their_assumptions():
    x, s = sp.Symbol("x", real=True), sp.Symbol("s", positive=True)
    n, k = sp.symbols("n k", integer=True, nonnegative=True)
    found = sc.prove(
        sp.Eq(sp.Integral(sp.exp(-0.5 * x**2 / s**2), (x, -sp.oo, sp.oo)), sp.sqrt(2 * sp.pi) * s)
    )
    assert (found.verdict, found.assumptions) == ("proved", ("s > 0",))
    assert sc.prove(sp.Eq(sp.Sum(sp.binomial(n, k), (k, 0, n)), 2**n)).verdict == "proved"
    assert sc.normalise(sp.exp(-x / s), x, 0).coefficient == 1 / s
    b = sp.Symbol("b")
    for fact in (b > 0, sp.Q.positive(b), "b > 0"):
        assert sc.prove(sp.Eq(sp.Integral(sp.exp(-b * x), (x, 0, sp.oo)), 1 / b), fact).verdict == "proved"


@pytest.mark.parametrize(
    ("claim", "assume", "missing"),
    [
        (f"{GAUSSIAN} == sqrt(2*pi)*s", [], ("s > 0",)),
        ("Integral(x^(a - 1)*exp(-x/b), (x, 0, oo)) == gamma(a)*b^a", ["b > 0"], ("a > 0",)),
        ("Sum(r^k, (k, 0, oo)) == 1/(1 - r)", ["r > 0"], ("r < 1",)),
        ("Sum(binomial(n, k), (k, 0, n)) == 2^n", ["n >= 0"], ("integer(n)",)),
        ("Integral(x^(2*n)*exp(-x^2), (x, -oo, oo)) == gamma(n + 1/2)", ["n >= 0"], ("integer(n)",)),
        ("Integral(exp(a*x^2), (x, -oo, oo)) == sqrt(-pi/a)", [], ("a < 0",)),
    ],
)
def test_a_missing_assumption_is_named(claim, assume, missing):
    found = sc.prove(claim, assume)
    assert (found.verdict, found.missing) == ("refuted", missing)
    assert f"true if {missing[0]}" in str(found)


def test_the_right_formula_is_offered_with_its_own_certificate(tmp_path):
    found = sc.prove(f"{GAUSSIAN} == 2.5*s", ["s > 0"])
    assert sp.sympify(found.correction.claim.split("==")[1]) == sp.sqrt(2 * sp.pi) * sp.Symbol("s")
    found.correction.save(tmp_path / "right.json")
    assert sc.load_proof(tmp_path / "right.json").verdict == "proved"


def test_quadrature_tells_1e_minus_40_from_0():
    with mpmath.workdps(70):
        total = mpmath.exp(mpmath.mpf(1) / 8) * mpmath.besselk(mpmath.mpf(1) / 4, mpmath.mpf(1) / 8) / 2
        near = mpmath.nstr(total + mpmath.mpf(10) ** -40, 60)
    found = sc.prove(f"Integral(exp(-x^4 - x^2), (x, -oo, oo)) == {near}", seconds=60)
    assert (found.verdict, found.guarantee) == ("refuted", "enclosed")


@pytest.mark.parametrize(
    "assume",
    [
        ["s > 0", "s < 0"],
        ["a < b", "b < c", "c < a"],
        ["s^2 < 0"],
        ["integer(n)", "0 < n < 1"],
        ["s == 1", "s == 2"],
        ["s > 0", "exp(s) < 1"],
        ["1 > 2"],
    ],
)
def test_contradictory_assumptions_are_an_error(assume):
    with pytest.raises(sc.Error, match="contradict"):
        sc.prove("1 == 2", assume)


def test_assumptions_that_no_point_is_found_for_prove_nothing():
    assert sc.prove("1 == 2", ["integer(a)", "a^2 == 2"], seconds=2).verdict == "undecided"


@pytest.mark.parametrize(
    ("claim", "assume", "message"),
    [
        ("x = 1", [], "Write =="),
        ("x + 1", [], "true or false"),
        ("x == 1", ["x"], "true or false"),
        ("__import__('os').system('true') == 0", [], "attributes"),
        ("9^9^9 == 1", [], "limit"),
        ("Sum(z[k], (k, 0, 2)) == 1", [], "index"),
        ("x == 1", ["Integral(t, (t, 0, x)) > 0"], "closed form"),
        (sp.Symbol("x") == 1, [], "sympy.Eq"),
        (None, [], "no formula"),
    ],
)
def test_bad_claims_are_errors(claim, assume, message):
    with pytest.raises(sc.Error, match=message):
        sc.prove(claim, assume)


def test_the_time_limit_holds_off_the_main_thread():
    started, precisions = time.monotonic(), (flint.ctx.prec, mpmath.mp.dps)
    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(sc.prove, ENDLESS, seconds=0.3)
        quick = pool.submit(sc.prove, f"{GAUSSIAN} == sqrt(2*pi)*s", ["s > 0"], seconds=60)
        assert (slow.result().verdict, quick.result().verdict) == ("undecided", "proved")
    assert "0.3 s ran out while looking for a proof" in slow.result().reason
    assert time.monotonic() - started < 20
    assert (flint.ctx.prec, mpmath.mp.dps) == precisions


@pytest.mark.parametrize(
    ("arguments", "options", "coefficient"),
    [
        (("exp(-x^4)", "x"), {}, "2/gamma(1/4)"),
        (("x^2*(1 - x)", ("x", 0, 1)), {}, "12"),
        (("exp(-x^2 - x*y - y^2)", ["x", "y"]), {}, "sqrt(3)/(2*pi)"),
        (("exp(-x^2/(2*s^2))", "x", "0"), {"assume": ["s > 0"]}, "sqrt(2/pi)/s"),
        (("a^k/factorial(k)", "k", 0), {"discrete": True}, "exp(-a)"),
    ],
)
def test_normalise(arguments, options, coefficient):
    found = sc.normalise(*arguments, **options)
    assert sp.simplify((found.coefficient - sp.sympify(coefficient)).subs("s", 3)) == 0
    assert found.proof.verdict == "proved"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("exp(-a*x^2)", "if a > 0"),
        ("1/(1 + Abs(x))", "diverges"),
        ("x*exp(-x^2)", "zero"),
        ("exp(-x^6 - a*x)", "no closed"),
    ],
)
def test_normalise_says_why_there_is_no_coefficient(formula, message):
    with pytest.raises(sc.Error, match=message):
        sc.normalise(formula, "x")


def test_a_certificate_verifies_in_another_process(tmp_path):
    sc.prove("Integral(x^2*(1 + x^2/n)^(-3), (x, -oo, oo)) == pi*n^(3/2)/8", ["n > 0"]).save(
        tmp_path / "p.json"
    )
    command = [sys.executable, "-m", "symbcpd", "verify", str(tmp_path / "p.json")]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert done.returncode == 0
    assert "== pi*n^(3/2)/8" in done.stdout
    assert "n > 0" in done.stdout


def test_verify_names_the_step_that_fails(tmp_path, capsys):
    path = tmp_path / "p.json"
    assert main(["prove", f"{GAUSSIAN} == sqrt(2*pi)*s", "--assume", "s > 0", "-o", str(path)]) == 0
    assert sc.verify(path) is True
    text = path.read_text()
    stated = json.loads(text)
    stated["steps"][2]["conditions"] = []
    for content, message, status in [
        (json.dumps(stated), r"step 3 \(substitute\) fails: its 'conditions'", 1),
        (text.replace("sqrt(2*pi)*s", "2.5*s"), "step 5 fails", 1),
        (text.replace('"version": 1', '"version": 2'), "version 2", 2),
        (text.replace('"claim"', '"claim": "1 == 2", "claim"'), "twice", 2),
        (text[:200], "not valid JSON", 2),
        ("[" * 100_000, "not valid JSON", 2),
    ]:
        path.write_text(content)
        with pytest.raises(sc.Error, match=message):
            sc.verify(path)
        assert main(["verify", str(path)]) == status


def test_the_commands_exit_with_the_verdict(capsys):
    assert main(["prove", "-x^2 <= 0"]) == 0
    assert main(["prove", ENDLESS, "--seconds", "0.1"]) == 3
    assert main(["prove", "x == 1", "--assume", "x > 1", "x < 1"]) == 2
    assert main(["prove", "x = 1"]) == 2
    capsys.readouterr()
    assert main(["prove", f"{GAUSSIAN} == sqrt(2*pi)*s", "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert (printed["verdict"], printed["missing"]) == ("refuted", ["s > 0"])
    assert int(printed["counterexample"]["s"]) < 0
    assert main(["normalise", "exp(2*x)", "x, -oo, 0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coefficient"] == "2"


def test_a_notebook_shows_the_claim_as_written():
    page = sc.prove("Integral(exp(-x), (x, 0, oo))*a/a == 1", ["a > 0"])._repr_markdown_()
    claim = page.split("$$")[1]
    assert claim.strip() == r"\frac{1}{a} \int_{0}^{\infty} e^{-x} \, \mathrm{d}x \cdot a = 1"
    assert "**Proved.**" in page


def test_assumptions_may_come_before_the_claim():
    assert main(["prove", "--assume", "x > 0", "sqrt(x^2) == x"]) == 0
    assert main(["prove", "--assume", "x < 0", "sqrt(x^2) == x"]) == 1
    assert main(["prove", "--assume", "x > 0"]) == 2


@pytest.mark.slow
def test_the_claim_of_a_ucpd_does_not_depend_on_the_hash_seed():
    script = """
import sympy as sp
from symbcpd.ucpd.construction import prove_factor, solve_factor
widths = sp.symbols("w1 w2", positive=True)
print(prove_factor(solve_factor(widths, False), widths, False).claim)
"""
    claims = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(claims) == 1
    assert b"(s1 - s1)" in claims.pop()
