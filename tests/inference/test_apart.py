"""Independent parts are solved apart: each must get what it would as a model of its own."""

import numpy as np
import pytest

import symbcpd as sc

FAST = {"backend": "numpy"}


def machines(names, load=None):
    nodes = {"Load": load or {"input": True}}
    for name in names:
        rows = [["stay", "1 - stay", 0], [0.1, 0.7, 0.2], [0.3, 0, 0.7]]
        nodes[f"S{name}"] = {"states": 3, "parents": [f"S{name}[t-1]"], "initial": "stationary", "cpd": rows}
        nodes[f"Y{name}"] = {
            "parents": [f"S{name}", "Load"],
            "cpd": f"Normal(mu[S{name}] + Load + {name}, 1)",
        }
    return sc.Model.from_dict({"parameters": {"stay": 0.8, "mu": [0, 2, 5]}, "nodes": nodes})


def test_machines_with_a_shared_input():
    plant, load = machines(range(6)), {"Load": [0.5, -1, 0, 2]}
    data = {x: column for x, column in plant.sample(4, inputs=load, seed=0, **FAST).items() if x[0] != "S"}
    data["Y2"][1] = np.nan
    alone = [(machines([at]), load | {f"Y{at}": data[f"Y{at}"]}) for at in range(6)]
    (one, own), smoothed = alone[2], plant.smooth(data, [1, 3], **FAST)
    assert "independent given the data" in plant.compile().plan
    assert np.allclose(smoothed.logliks, sum(x.loglik(y, [1, 3], **FAST).logliks for x, y in alone))
    assert np.allclose(smoothed["S2"].probabilities, one.smooth(own, [1, 3], **FAST)["S2"].probabilities)
    assert np.allclose(plant.gradient(data, **FAST)["mu"], sum(x.gradient(y, **FAST)["mu"] for x, y in alone))
    assert list(plant.filter(data, nodes=["S3"], **FAST)) == ["S3"]
    best = sum(x.viterbi(y, **FAST).log_joint for x, y in alone)
    assert plant.viterbi(data, **FAST).log_joint == pytest.approx(best)
    ahead = [x.predict(y, inputs={"Load": [1]}, **FAST)["Y2"].mean for x, y in ((plant, data), alone[2])]
    assert ahead[0] == pytest.approx(ahead[1])
    stream = plant.compile(**FAST).stream()
    assert stream.extend(data).loglik == pytest.approx(plant.loglik(data, **FAST))
    paths = plant.sample_paths({"Load": [0], "Y0": [np.nan]}, 400, seed=0, **FAST)
    assert abs(np.corrcoef(paths["S0"][:, 0], paths["S1"][:, 0])[0, 1]) < 0.2


@pytest.mark.slow
def test_a_missing_parent_joins_its_children():
    plant = machines(range(6), {"states": 2, "cpd": [0.3, 0.7]})
    data = {f"Y{at}": [at + 1.0, at + 2.5] for at in range(6)}
    known = [plant.loglik(data | {"Load": [1, load]}, **FAST) for load in (0, 1)]
    assert plant.loglik(data | {"Load": [1, None]}, **FAST) == pytest.approx(np.logaddexp(*known))
    first = {name: column[:1] for name, column in data.items()} | {"Load": [1]}
    stream = plant.compile(**FAST).stream()
    stream.extend(first)
    stream.extend({name: column[1:] for name, column in data.items()} | {"Load": [0]})
    assert stream.loglik == pytest.approx(known[0])
    assert np.allclose(plant.predict(first, **FAST)["Load"].probabilities, [0.3, 0.7])


@pytest.mark.slow
def test_twenty_machines_are_fitted():
    plant = machines(range(20))
    drawn = plant.sample(200, inputs={"Load": np.zeros(200)}, seed=0)
    data = {name: column for name, column in drawn.items() if name[0] != "S"}
    fit = plant.with_parameters(stay=0.5, mu=[-1, 1, 4]).fit(
        data, fixed=[f"S{x}" for x in range(20)], restarts=0
    )
    assert np.allclose([fit.values["stay"], *fit.values["mu"]], [0.8, 0, 2, 5], atol=0.15)
    assert fit.loglik == pytest.approx(fit.model.loglik(data))
    assert abs(fit.model.gradient(data)["mu"]).max() < 1e-2


@pytest.mark.slow
def test_chains_with_no_exact_recursion_each_get_a_grid():
    def counts(names):
        nodes = {}
        for x in names:
            nodes[x] = {"parents": [f"{x}[t-1]"], "initial": "stationary", "cpd": f"Normal({x}[t-1]/2, 1)"}
            nodes[f"N{x}"] = {"parents": [x], "cpd": f"Poisson(exp({x}))"}
        return sc.Model.from_dict({"nodes": nodes})

    data = {"NA": [0, 3, 1], "NB": [5, 2, 0], "NC": [1, 1, 7]}
    alone = [counts(x).smooth({f"N{x}": data[f"N{x}"]}) for x in "ABC"]
    found = counts("ABC").smooth(data)
    assert (found.method, found.guarantee) == ("grid", "estimated") and found.stderr < 1e-4
    assert found.loglik == pytest.approx(sum(each.loglik for each in alone))
    assert np.allclose(found["B"].mean, alone[1]["B"].mean)
