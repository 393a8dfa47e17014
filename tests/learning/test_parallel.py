"""A fit on threads or on a cluster equals the one here."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbcpd as sc
from symbcpd.learning.em import e_step
from tests.inference.models import CHAIN, close, hmm, model

TRUTH = hmm("Normal(mu[S], sd[S])", {"mu": [0, 2], "sd": [1, 0.5]})
START = TRUTH.with_parameters(mu=[0.5, 1], sd=[1, 1])
LAGGING = model(
    {"mu": [0.5, 1], "a": 0, "sd": 1},
    S=CHAIN,
    Y={"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Normal(mu[S] + a*Y[t-1], sd)"},
)
MANY, FEW = {"lengths": [600] * 100, "restarts": 0}, {"restarts": 6}


@pytest.fixture(scope="module")
def data():
    return {"Y": TRUTH.sample(600, sequences=100, seed=0)["Y"]}


def same(found, expected):
    assert len(found.history) == len(expected.history)
    close(found.loglik, expected.loglik, 1e-10)
    for name, value in expected.values.items():
        close(found.values[name], value, 1e-10)


def test_shards_add_up_to_the_whole(data):
    fit = START.fit(data, **MANY)
    close(fit.loglik, fit.model.loglik(data, MANY["lengths"]))
    assert np.abs(fit.values["mu"] - [0, 2]).max() < 4 * fit.stderr["mu"].max() < 0.05


def test_shards_give_a_regression_the_sums_of_the_whole(data):
    network = model(
        {"a": 0, "b": 0}, Y={"parents": ["Y[t-1]"], "initial": "given", "cpd": "Normal(a + b*Y[t-1], 1)"}
    )
    y, fit = data["Y"].reshape(100, 600), network.fit(data, **MANY)
    close(fit.history[1], fit.loglik)
    close([fit.values["b"], fit.values["a"]], np.polyfit(y[:, :-1].ravel(), y[:, 1:].ravel(), 1))


def test_threads(data):
    short = {"Y": data["Y"][:200]}
    with ThreadPoolExecutor(2) as executor:
        same(START.fit(data, **MANY, executor=executor), START.fit(data, **MANY))
        same(START.fit(short, **FEW, executor=executor), START.fit(short, **FEW))


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(data, monkeypatch):
    distributed = pytest.importorskip("distributed")
    evaluate, calls = e_step.Shards.__call__, []

    def stopping(self, arrays):
        calls.append(None)
        if len(calls) == 4:
            holder = next(address for address, keys in client.has_what().items() if keys)
            (nanny,) = (each for each in cluster.workers.values() if each.worker_address == holder)
            client.sync(nanny.close)
        return evaluate(self, arrays)

    short = {"Y": data["Y"][:200]}
    cases = dict(
        zip("ABCDE", np.random.default_rng(0).integers(2, size=(5, 300)).cumsum(axis=0), strict=True)
    )
    expected = LAGGING.fit(data, **MANY), LAGGING.fit(short, **FEW), sc.learn(cases, restarts=40)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        for executor in (client, client.get_executor()):
            assert sc.learn(cases, restarts=40, executor=executor) == expected[2]
        same(LAGGING.fit(short, **FEW, executor=client.get_executor()), expected[1])
        monkeypatch.setattr(e_step.Shards, "__call__", stopping)
        same(LAGGING.fit(data, **MANY, executor=client), expected[0])
        assert len(client.nthreads()) == 1
