"""The covariance of several continuous nodes, against dense conditioning and moments known in closed form."""

import numpy as np
import pytest

import symbcpd as sc

SUM = {
    "A": {"cpd": "Normal(1, 2)"},
    "B": {"size": 2, "parents": ["A"], "cpd": "Normal([A, 0], 1)"},
    "Y": {"parents": ["A", "B"], "cpd": "Normal(A + sum(B), 1)"},
}


def test_gaussian_nodes_have_their_joint_moments():
    loadings = np.array([[2, 1, 0, 0], [0, 0, 1, 0], [2, 0, 0, 0], [4, 1, 1, 1]])  # of B, A and Y
    prior = loadings @ loadings.T
    gain = prior[:3, 3] / prior[3, 3]
    beliefs = sc.Model.from_dict({"nodes": SUM}).query(
        [("B", "A"), "A", ("A", "Y")], {"Y": 5}, backend="numpy"
    )
    assert list(beliefs) == [("B", "A"), "A", ("A", "Y")] and beliefs.guarantee == "exact"
    assert np.allclose(beliefs["B", "A"].mean, [1, 0, 1] + gain * 3)
    assert np.allclose(beliefs["B", "A"].cov, prior[:3, :3] - np.outer(gain, prior[3, :3]))
    assert np.allclose(beliefs["A", "Y"].cov, np.diag([beliefs["A"].cov, 0]))
    assert "B,A" in str(beliefs)


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "importance"])
@pytest.mark.parametrize(
    ("cause", "variance"), [("Mixture([0.5, 0.5], [Normal(-1, 1), Normal(1, 1)])", 2), ("Gamma(3, 1)", 3)]
)
def test_other_nodes_have_theirs(cause, variance, method):
    model = sc.Model.from_dict(
        {"nodes": {"A": {"cpd": cause}, "B": {"parents": ["A"], "cpd": "Normal(2*A, 1)"}}}
    )
    found = model.query([("A", "B")], method=method, **({"seed": 0} if method else {}))["A", "B"]
    assert np.allclose(
        found.cov, variance * np.outer([1, 2], [1, 2]) + np.diag([0, 1]), rtol=0.05 if method else 1e-6
    )
