"""The exports of `lambdify`, run apart from the package."""

from textwrap import dedent

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.export.running import output_of, run_c, run_python

x, y, z, a = sp.symbols("x y z a")
PYTHON = ["numpy", *(pytest.param(each, marks=pytest.mark.slow) for each in ("jax", "torch"))]
SPECIAL = """
    besseli(a,x) besselk(a,x) besselj(a,x) lowergamma(a,x) uppergamma(a,x) betainc(a,2,0,x) hyper([a,1],[3],x)
    polylog(a,x) Ei(x) expint(a,x) harmonic(x) zeta(1+a,x) digamma(x) trigamma(x) Phi(x)
"""


@pytest.mark.parametrize("target", PYTHON)
def test_a_python_module_is_called_as_the_function_is(target, tmp_path):
    formulas = [sp.exp(x) / (1 + sp.exp(x)), (sp.Matrix([[y * z, 2]]), sp.sqrt(sp.Max(0, y - x)))]
    f = sc.lambdify([x, [y, z]], formulas)
    f.export(target, tmp_path)
    script = dedent(f"""
        point = np.array([900.0, 1]), [3, 5]
        share, (matrix, root) = f_{target}.f(*point)
        result = [np.asarray(each).tolist() for each in (share, matrix, root, f_{target}.f_jacobian(*point))]
    """)
    share, matrix, root, jacobian = run_python(tmp_path, [f"f_{target}"], script)
    np.testing.assert_allclose([share, root], [[1, np.e / (1 + np.e)], [0, 2**0.5]], rtol=1e-15)
    assert matrix == [[[15, 15], [2, 2]]]
    np.testing.assert_allclose(jacobian, f.jacobian([900, 1], [3, 5]), rtol=1e-14)


@pytest.mark.slow
def test_jax_differentiates_by_the_exported_jacobian(tmp_path):
    sc.lambdify("r x", "sqrt(Max(0, r - x))").export("jax", tmp_path)
    script = (
        "import jax; result = float(jax.jit(jax.grad(lambda r: f_jax.f(r, np.array([1, 5, -2])).sum()))(2.0))"
    )
    assert run_python(tmp_path, ["f_jax"], script) == 0.75


@pytest.mark.slow
@pytest.mark.parametrize("target", ["numpy", "jax"])
def test_special_functions_and_their_derivatives_in_python(target, tmp_path):
    sc.lambdify("a x", SPECIAL.split()).export(target, tmp_path)
    assert run_python(tmp_path, [f"f_{target}"], f"result = f_{target}.self_test()") is None


def test_c_functions(tmp_path):
    sc.lambdify([x, y], [sp.exp(x) / (1 + sp.exp(x)), sp.sqrt(sp.Max(0, y - x))]).export("c", tmp_path)
    main = "double r[6]; f(900, 3, r); f_jacobian(900, 3, r + 2); for (int i = 0; i < 6; i++) show(r[i]);"
    assert run_c(tmp_path, "f", main) == [1, 0, 0, 0, 0, 0]
    sc.lambdify("int unused y0", "y0*(1 - exp(-int))").export("c", tmp_path, name="gamma", functions="value")
    assert run_c(tmp_path, "gamma", "show(gamma_2(1e-20, 0, 2));") == [2e-20]


@pytest.mark.slow
def test_special_functions_and_their_derivatives_in_c(tmp_path):
    sc.lambdify("a x", SPECIAL.split()).export("c", tmp_path)
    assert run_c(tmp_path, "f") is None


@pytest.mark.slow
def test_float32_keeps_to_its_own_range(tmp_path):
    sc.lambdify("x", "exp(x)/(exp(x) + exp(2*x))").export("c", tmp_path, dtype="float32")
    assert "double" not in (tmp_path / "f.c").read_text()
    (tmp_path / "main.c").write_text(
        '#include "f.h"\nint main(void) { return !(f(50) > 1.9e-22f && f(-200) == 1); }'
    )
    for main in ("main.c", "f_test.c"):
        output_of(["cc", main, "f.c", "-lm"], tmp_path)
        output_of(["./a.out"], tmp_path)


def test_users_names_stay_text(tmp_path):
    names = ["np", "lambda", '"""; import os', "f", "part"]
    symbols = list(map(sp.Symbol, names))
    sc.lambdify(symbols, sp.exp(sum(symbols)) * sum(symbols)).export("numpy", tmp_path, functions="value")
    assert run_python(tmp_path, ["f_numpy"], "result = f_numpy.f(1, 1, 1, 1, -3)") == pytest.approx(np.e)
    assert "jacobian" not in (tmp_path / "f_numpy.py").read_text()


def test_the_self_test_can_fail(tmp_path):
    (path,) = sc.unify(sc.load("paper-3"), "X", width=4).lambdify().export("numpy", tmp_path)
    scope = {}
    exec(path.read_text(), scope)
    scope["self_test"]()
    exec(path.read_text().replace("np.exp(", "np.exp2("), scope)
    with pytest.raises(AssertionError, match="should be"):
        scope["self_test"]()
