"""Native code against the NumPy backend, at sizes and widths that take each path of the tiling."""

import numpy as np
import pytest

from symbcpd.kernels.ir.program import Axis, Let, Program, Scan, Tensor, t
from symbcpd.kernels.llvm.native import NativeRunner
from symbcpd.kernels.runners import prepare
from tests.kernels.programs import EVERY_FEATURE, Case, best_path, chain, eighths, factors

ONE, GROUP = [6], [4, 5, 1, 5, 3, 4, 4, 2, 5]


def check(case, lengths, width):
    expected = prepare(case.program, "numpy").bind(case.parameters)(case.inputs, lengths)
    results = NativeRunner(case.program, width).bind(case.parameters)(case.inputs, lengths)
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-12, err_msg=name)


def band(states, offsets):
    return sum(np.eye(states, k=offset, dtype=int) for offset in offsets)


@pytest.mark.parametrize(("width", "lengths"), [(1, ONE), (2, GROUP), (8, ONE)])
@pytest.mark.parametrize("make", EVERY_FEATURE)
def test_other_widths(make, width, lengths):
    check(make(lengths), lengths, width)


@pytest.mark.parametrize(
    ("states", "lengths"), [(1, ONE), (7, ONE), (18, ONE), (101, ONE), (1, GROUP), (13, GROUP), (70, GROUP)]
)
@pytest.mark.parametrize("make", [chain, best_path])
def test_awkward_sizes(make, states, lengths):
    check(make(lengths, states), lengths, 4)


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [
        (band(9, [0, 1]), ONE),
        (band(9, [0, 1]), GROUP),
        (band(70, [-1, 0, 2]), ONE),
        (np.eye(40, dtype=int)[np.random.default_rng(0).permutation(40)] | band(40, [0]), ONE),
    ],
    ids=["left-to-right", "left-to-right group", "banded", "scattered"],
)
@pytest.mark.parametrize("make", [chain, best_path])
def test_known_zeros(make, pattern, lengths):
    check(make(lengths, len(pattern), pattern), lengths, 4)


@pytest.mark.parametrize(("sizes", "lengths"), [((2,) * 7, ONE), ((5, 3, 6), ONE), ((3, 4, 2), GROUP)])
def test_joint_states(sizes, lengths):
    check(factors(lengths, sizes), lengths, 4)


@pytest.mark.parametrize(("size", "lengths"), [(3, ONE), (11, ONE), (6, GROUP)])
def test_matrices_of_each_sequence(size, lengths):
    i, j, k = (Axis(name, size) for name in "ijk")
    m, v, y = Tensor("m", [size, size]), Tensor("v", [size]), Tensor("y", [size], rows=True)
    step = [Let(m[i, j], m[i, k] * m[j, k] / size, "sum"), Let(v[i], m[i, j] * y[t, j], "sum")]
    rng = np.random.default_rng(size)
    inputs = {"m": eighths(rng, len(lengths), size, size), "y": eighths(rng, sum(lengths), size)}
    check(Case(Program(inputs=[m, y], body=[Scan(step)], outputs=[m, v]), {}, inputs), lengths, 4)


@pytest.mark.parametrize(("size", "lengths"), [(16, [40]), (3, GROUP)])
def test_argmax_finds_a_term_however_it_is_rounded(size, lengths):
    i = Axis("i", size)
    y, best = Tensor("y", [3, size], rows=True), Tensor("best", integer=True, rows=True)
    step = Let(best[t], y[t, 0, i] * y[t, 1, i] + y[t, 2, i], "argmax")
    inputs = {"y": np.random.default_rng(0).normal(size=(sum(lengths), 3, size))}
    check(Case(Program(inputs=[y], body=[Scan([step])], outputs=[best]), {}, inputs), lengths, 4)
