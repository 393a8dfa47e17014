"""Large Gaussian networks, against dense conditioning in rationals."""

import numpy as np
import pytest
from gmpy2 import mpq

import symbcpd as sc
from symbcpd.inference.hybrid import mixtures, multifrontal
from tests.searches.gaussian import Dense, rational, search

SHAPES = {
    "chain": lambda k, rng: [k - 1],
    "tree": lambda k, rng: [(k - 1) // 3],
    "grid": lambda k, rng: [k - 1] * (k % 7 > 0) + [k - 7] * (k >= 7),
    "random": lambda k, rng: sorted(set(rng.integers(0, k, 3).tolist())),
}


def network(shape, rng, sds):
    """The nodes, and the arguments of `Dense`."""
    size, nodes = len(sds), {}
    offsets, slopes = rng.normal(size=size).round(1), np.zeros((size, size))
    for k in range(size):
        parents = SHAPES[shape](k, rng) if k else []
        slopes[k, parents] = rng.choice([0.5, -0.5, 1], len(parents))
        mean = " + ".join([str(offsets[k]), *(f"{slopes[k, j]}*X{j}" for j in parents)])
        nodes[f"X{k}"] = {"parents": [f"X{j}" for j in parents], "cpd": f"Normal({mean}, {sds[k]})"}
    return nodes, (rational(offsets), rational(slopes), np.diag(rational(sds)) + mpq(0))


def conditioned(parts, evidence):
    joint = Dense(*parts)
    for name, value in evidence.items():
        joint.observe(int(name[1:]), rational(value))
    return joint


@pytest.fixture
def only_sparse(monkeypatch):
    monkeypatch.setattr(mixtures, "_Cluster", None)


@pytest.mark.parametrize(
    ("shape", "sds"),
    [("chain", [1, 2]), ("tree", [1e-9, 1, 1e12]), ("grid", [0.5, 1, 0]), ("random", [1e-6, 1, 1e6])],
)
def test_shapes_and_scales(shape, sds, only_sparse):
    rng = np.random.default_rng(0)
    sds = rng.choice(sds, 49)
    sds[::6] = 1
    nodes, parts = network(shape, rng, sds)
    evidence = {f"X{k}": round(rng.normal(), 2) for k in range(6, 49, 6)}
    found, joint = sc.Model.from_dict({"nodes": nodes}).query(evidence=evidence), conditioned(parts, evidence)
    assert found.guarantee == "exact" and found.loglik == pytest.approx(joint.loglik, rel=1e-8)
    for name, own in found.items():
        (mean,), (sd,) = joint.moments([int(name[1:])])
        assert own.sd == pytest.approx(sd, rel=1e-8, abs=0), name
        assert own.mean == pytest.approx(mean, rel=1e-8, abs=1e-8 * sd), name


def test_cases_with_gaps_under_a_hidden_switch(only_sparse):
    rng = np.random.default_rng(1)
    nodes, (offsets, slopes, root) = network("chain", rng, np.ones(45))
    nodes["S"] = {"states": 2, "cpd": [0.3, 0.7]}
    nodes["X0"] = {"parents": ["S"], "cpd": "Normal(S, 1 + S)"}
    data = {"X1": [0.5, np.nan, 2.0], "X44": [np.nan, 1.0, -1.0]}
    found = sc.Model.from_dict({"nodes": nodes}).query(["S", "X0"], data)
    for case in range(3):
        evidence, joints = {name: x[case] for name, x in data.items() if not np.isnan(x[case])}, []
        for state in (0, 1):
            offsets[0], root[0, 0] = mpq(state), mpq(1 + state)
            joints.append(conditioned((offsets, slopes, root), evidence))
        weights = np.exp([each.loglik for each in joints]) * [0.3, 0.7]
        assert found.loglik[case] == pytest.approx(np.log(weights.sum()))
        assert found["S"].probabilities[case] == pytest.approx(weights / weights.sum())
        means = [float(each.mean[0]) for each in joints]
        assert found["X0"].mean[case] == pytest.approx(weights @ means / weights.sum())


def test_a_random_walk_past_the_dense_limit(only_sparse):
    steps = {f"X{k}": {"parents": [f"X{k - 1}"], "cpd": f"Normal(X{k - 1}, 1)"} for k in range(2, 1101)}
    model = sc.Model.from_dict({"nodes": {"X1": {"cpd": "Normal(0, 1)"}, **steps}})
    found = model.query("X275", {"X1100": 8})
    assert (found["X275"].mean, found["X275"].cov) == pytest.approx((2, 275 * 0.75))
    assert model.loglik({"X1100": [8.0]}) == pytest.approx(-(np.log(2200 * np.pi) + 64 / 1100) / 2)
    with pytest.raises(sc.LimitError, match="1,100 numbers"):
        model.fit({"X1100": [8.0]})


def test_a_refusal_names_a_node_and_the_cause(monkeypatch):
    monkeypatch.setattr(multifrontal, "MAX_WORK", 100)
    monkeypatch.setattr(mixtures, "MAX_SCALARS", 10)
    model = sc.Model.from_dict({"nodes": network("random", np.random.default_rng(0), np.ones(49))[0]})
    with pytest.raises(sc.LimitError, match=r"node 'X0' .* densely linked"):
        model.query(method="mixtures")


@pytest.mark.slow
def test_redundant_readings_of_a_long_walk():
    def model(size):
        steps = {
            f"X{k}": {"parents": [f"X{k - 1}"], "cpd": f"Normal(X{k - 1}, 1)"} for k in range(2, size + 1)
        }
        copies = {name: {"parents": [f"X{size}"], "cpd": f"Normal(X{size}, 0)"} for name in "YZ"}
        return sc.Model.from_dict({"nodes": {"X1": {"cpd": "Normal(0, 1)"}, **steps, **copies}})

    found = model(40).query("X10", {"Y": 8, "Z": 8})["X10"]
    assert (found.mean, found.cov) == pytest.approx((2, 7.5))
    with pytest.raises(sc.LimitError, match="over 256 numbers, the limit where a reading without noise is"):
        model(260).query("X10", {"Y": 8, "Z": 8})


def test_irrational_numbers_and_a_correlated_vector(only_sparse):
    cov = 0.5 * np.eye(20) + 0.5
    nodes = {
        "A": {"size": 20, "cpd": "MultivariateNormal(mu, C)"},
        "Y": {"size": 20, "parents": ["A"], "cpd": "Normal(sqrt(2)*A, exp(-1))"},
    }
    model, seen = (
        sc.Model.from_dict({"nodes": nodes, "parameters": {"mu": [0] * 20, "C": cov}}),
        np.arange(20.0),
    )
    found = model.query("A", {"Y": seen})["A"]
    expected = np.linalg.inv(np.linalg.inv(cov) + 2 * np.exp(2) * np.eye(20))
    assert found.cov == pytest.approx(expected)
    assert found.mean == pytest.approx(expected @ seen * np.sqrt(2) * np.exp(2))


def test_crossed_effects_as_vector_nodes(only_sparse):
    seen = np.random.default_rng(2).normal(size=(12, 12))
    nodes = {name: {"size": 12, "cpd": "Normal(zero, 1)"} for name in "AB"}
    nodes |= {
        f"Y{i}": {"size": 12, "parents": ["A", "B"], "cpd": f"Normal(A[{i}] + B, 1)"} for i in range(12)
    }
    model = sc.Model.from_dict({"nodes": nodes, "parameters": {"zero": [0] * 12}})
    found = model.query("A", {f"Y{i}": row for i, row in enumerate(seen)})["A"]
    design = np.hstack([np.eye(12).repeat(12, axis=0), np.tile(np.eye(12), (12, 1))])
    cov = np.linalg.inv(np.eye(24) + design.T @ design)
    assert found.cov == pytest.approx(cov[:12, :12])
    assert found.mean == pytest.approx((cov @ design.T @ seen.ravel())[:12])


@pytest.mark.parametrize("firsts", [[230], pytest.param(range(530, 3000, 300), marks=pytest.mark.slow)])
def test_hostile_values(firsts, monkeypatch):
    monkeypatch.setattr(mixtures, "FEWEST_SPARSE", 0)
    tally = search(seed for first in firsts for seed in range(first, first + 12))
    assert tally["right"] and set(tally) <= {"right", "impossible"}
