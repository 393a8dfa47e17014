import pickle
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
import sympy as sp

from symbcpd.errors import DataError, Error, LimitError
from symbcpd.kernels.ir.program import Axis, Let, Program, Tensor
from symbcpd.kernels.runners import prepare
from tests.kernels.programs import EVERY_FEATURE, best_path, chain

FLOATS = ["numpy", "native"]
RAGGED = [3, 0, 5, 1, 4, 4, 2, 5, 3, 4, 2]


def run(case, backend, lengths):
    return prepare(case.program, backend).bind(case.parameters)(case.inputs, lengths)


def assert_same(results, expected):
    assert results.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values.astype(float), rtol=1e-12, err_msg=name)


def test_the_exact_chain_is_the_sum_over_paths():
    case = chain([4])
    move, emit = ([[Fraction(x) for x in row] for row in case.parameters[name]] for name in "AB")
    seen = [y if 0 <= y < 4 else 3 for y in case.inputs["y"]]
    weights = {}
    for path in product(range(3), repeat=5):
        steps = [emit[i][y] * move[i][j] for y, (i, j) in zip(seen, pairwise(path), strict=True)]
        weights[path] = Fraction(case.inputs["p"][0, path[0]]) * np.prod(steps)
    result = run(case, "exact", None)
    assert result["scale"][0] == sum(weights.values())
    assert result["out"][2, 1] == sum(w for path, w in weights.items() if path[2] == 1) / sum(
        weights.values()
    )


def test_the_exact_best_path_is_as_good_as_any():
    case = best_path([5])

    def score(path):
        moves = sum(case.parameters["A"][step] for step in pairwise(path))
        return moves + case.inputs["y"][range(5), path].sum()

    found = tuple(map(int, run(case, "exact", None)["path"]))
    assert score(found) == max(map(score, product(range(3), repeat=5)))


def test_symbols_give_formulas():
    i, (a, b) = Axis("i", 2), sp.symbols("a b")
    x, out = Tensor("x", [2]), Tensor("out")
    program = Program(parameters=[x], body=[Let(out[()], sp.log(x[i]) * (i + 1), "sum")], outputs=[out])
    runner = prepare(program, "exact")
    assert runner.bind({"x": [a, b]})({})["out"][0] == sp.log(a) + 2 * sp.log(b)
    assert runner.bind({"x": [0, 1]})({})["out"][0] == -sp.oo


@pytest.mark.parametrize("function", [sp.loggamma, sp.factorial, lambda n: 3**n])
def test_an_exact_number_too_large_to_work_out_is_refused(function):
    n, out = Tensor("n"), Tensor("out")
    program = Program(parameters=[n], body=[Let(out[()], function(n[()]))], outputs=[out])
    with pytest.raises(LimitError):
        prepare(program, "exact").bind({"n": 10**12})({})


@pytest.mark.parametrize("lengths", [[7], RAGGED], ids=["one", "ragged"])
@pytest.mark.parametrize("make", EVERY_FEATURE)
def test_floats_agree_with_exact_values(make, lengths):
    case = make(lengths)
    before = {name: values.copy() for name, values in case.inputs.items()}
    expected = run(case, "exact", lengths)
    for backend in FLOATS:
        assert_same(run(case, backend, lengths), expected)
    np.testing.assert_equal(case.inputs, before)


@pytest.mark.parametrize("backend", [*FLOATS, "exact"])
def test_a_bound_program_survives_pickling_and_changes_to_its_parameters(backend):
    case = chain([7])
    bound = prepare(case.program, backend).bind(case.parameters)
    case.parameters["A"][:] = 0
    expected = run(chain([7]), backend, None)
    np.testing.assert_equal(bound(case.inputs), expected)
    np.testing.assert_equal(pickle.loads(pickle.dumps(bound))(case.inputs), expected)


@pytest.mark.parametrize("backend", FLOATS)
@pytest.mark.parametrize(
    ("change", "lengths", "message"),
    [
        ({"y": np.zeros(6, int)}, [7], r"'y' has shape \(6,\)"),
        ({"y": np.zeros((7, 1), int)}, [7], r"Give it shape \(7,\)"),
        ({"y": np.zeros(7)}, [7], "integers"),
        ({"y": 3}, None, "shape"),
        ({"p": [["a", "b", "c"]]}, [7], "real numbers"),
        ({"p": np.ones((1, 3), complex)}, [7], "real numbers"),
        ({}, [3, 4], r"'p' has shape \(1, 3\)"),
        ({}, [9, -2], "lengths"),
        ({}, [[7]], "lengths"),
        ({}, [2**62] * 4 + [7], "lengths"),
        ({}, [2**62] * 400 + [7], "lengths"),
    ],
)
def test_bad_arguments_are_refused(backend, change, lengths, message):
    case = chain([7])
    with pytest.raises(DataError, match=message):
        prepare(case.program, backend).bind(case.parameters)(case.inputs | change, lengths)


def test_an_unknown_backend_is_refused():
    with pytest.raises(Error, match="no backend 'gpu'"):
        prepare(chain([1]).program, "gpu")
