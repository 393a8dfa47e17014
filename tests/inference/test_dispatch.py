"""Every engine in the table answers the common questions, and agrees with the exact one."""

import numpy as np
import pytest

import symbcpd as sc
from symbcpd.inference.dispatch import ESTIMATORS

WALK = sc.Model.from_dict(
    {
        "nodes": {
            "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"},
            "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
        }
    }
)
DATA = {"Y": [1.0, 3.0]}
# By hand: Y is normal with covariance [[2, 1], [1, 3]], and Cov(X_1, Y) = [1, 1], Cov(X_2, Y) = [1, 2].
LOGLIK = -np.log(2 * np.pi) - np.log(5) / 2 - 3 / 2
FILTERED, SMOOTHED = [0.5, 2.0], [1.0, 2.0]


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, *ESTIMATORS])
def test_each_engine_answers_each_question(method):
    kernel, options = WALK.compile(backend="numpy"), {"method": method, "seed": 0}
    near = {"abs": 1e-9 if method is None else 0.15}
    assert kernel.loglik(DATA, **options) == pytest.approx(LOGLIK, **near)
    assert kernel.filter(DATA, **options)["X"].mean == pytest.approx(FILTERED, **near)
    assert kernel.smooth(DATA, **options)["X"].mean == pytest.approx(SMOOTHED, **near)
    assert kernel.predict(DATA, **options)["X"].mean == pytest.approx([2.0], **near)
    assert kernel.stream(**options).extend(DATA)["X"].mean == pytest.approx(FILTERED, **near)


def test_a_stream_refuses_a_wrong_method_before_any_data():
    with pytest.raises(sc.Error, match="no method 'guess'"):
        WALK.compile().stream(method="guess")


def test_a_kernel_and_a_stream_show_themselves():
    kernel = WALK.compile(["Y"], backend="numpy")
    assert repr(kernel) == "<Kernel of X, Y, observing Y>"
    assert kernel.plan in kernel._repr_markdown_()
    stream = kernel.stream()
    assert repr(stream) == "<Stream: no steps yet>"
    stream.extend(DATA)
    assert repr(stream) == f"<Stream: 2 steps, loglik {LOGLIK:.6g}, by Kalman>"
