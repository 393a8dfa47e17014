"""Streams, fixed lags, pairs and paths, against smoothing; and what large jobs may take."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest

import symbcpd as sc
from symbcpd.inference.core.runtime import compiled
from tests.inference.models import CHAIN, SYMBOLS, close, hmm, model, on_each_backend

LAGGED = {
    "parents": ["S", "S[t-2]", "M", "Y[t-1]"],
    "initial": "Normal(S, 2)",
    "cpd": "Normal(S - S[t-2] + M*Y[t-1], 1)",
}
MIXER = {"states": 2, "parents": ["S"], "cpd": [[0.3, 0.7], [0.6, 0.4]]}
VALUES = [0.4, -1.3, 0.2, 2.1, 0.9, -0.6, 1.7, 0.1]


@pytest.mark.parametrize(("backend", "lag"), [("numpy", 0), ("numpy", 1), ("native", 3)])
def test_a_stream_and_a_fixed_lag_equal_smoothing_of_each_prefix(backend, lag):
    network = hmm(LAGGED, M=MIXER)
    prefixes = [network.smooth({"Y": VALUES[:count]}, backend="numpy") for count in range(1, len(VALUES) + 1)]
    stream = network.compile(backend=backend).stream(lag=lag)
    updates = [stream.update({"Y": value}) for value in VALUES]
    assert updates[:lag] == [None] * lag
    close(stream.loglik, prefixes[-1].loglik)
    batch = network.smooth({"Y": VALUES}, lag=lag, backend=backend)
    for name in "SM":
        expected = [
            prefixes[min(at + lag, len(VALUES) - 1)][name].probabilities[at] for at in range(len(VALUES))
        ]
        found = [update[name].probabilities for update in updates[lag:]]
        close([*found, *stream.pending()[name].probabilities], expected)
        close(batch[name].probabilities, expected)


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("kind", ["finite", "Gaussian"])
def test_a_stream_takes_blocks_and_rows_in_any_mixture(kind, lag):
    hidden = {"states": 2, "initial": [0.6, 0.4], "cpd": [[0.7, 0.3], [0.2, 0.8]]}
    if kind == "Gaussian":
        hidden = {"initial": "Normal(0, 1)", "cpd": "Normal(S[t-1]/2, 1)"}
    seen = {"parents": ["S", "S[t-2]"], "initial": "Normal(S, 2)", "cpd": "Normal(S - S[t-2]/2, 1)"}
    kernel = model(S=hidden | {"parents": ["S[t-1]"]}, Y=seen).compile("Y", backend="numpy")
    values = np.array([0.5, -1, 2, np.nan, 0, 1, 3, -2, 0.25, 1, 1, 0])

    def numbers(posterior):
        return np.ravel(posterior["S"].probabilities if kind == "finite" else posterior["S"].mean)

    stream, found = kernel.stream(lag), []
    for piece in np.split(values, [1, 4, 5, 10]):
        found.append(stream.update({"Y": piece[0]}) if len(piece) == 1 else stream.extend({"Y": piece}))
        with pytest.raises(sc.DataError, match="inf"):
            stream.extend({"Y": [1, np.inf]})
    whole = kernel.smooth({"Y": values}, lag=lag)
    close(np.concatenate([numbers(each) for each in (*found, stream.pending()) if each]), numbers(whole))
    close(stream.loglik, whole.loglik)
    assert stream.rows == len(values)


@pytest.mark.parametrize("outlier", [0, 900])
def test_long_blocks_hand_on_a_message_that_has_not_underflowed(outlier):
    """An outlier that ends a block all but rules out a state, and the next row restores it."""
    seen = {"parents": ["S", "S[t-1]"], "initial": "Normal(S, 1)", "cpd": "Normal(S + 2*S[t-1], 1)"}
    initial, transitions = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
    stream = hmm(seen, initial=initial, transitions=transitions).compile("Y", backend="native").stream()
    blocks = np.split(np.random.default_rng(0).normal(1.5, 1.5, 22_000), [200, 400, 600, 21_800])
    blocks[1][-1], blocks[2][0], blocks[4][50] = outlier, -outlier, np.nan
    first, *later = np.concatenate(blocks)
    logs = np.log(initial) - (first - np.arange(2)) ** 2 / 2
    loglik, expected = -(len(later) * np.log(2 * np.pi)) / 2, []
    for y in [*later, np.nan]:
        loglik += (total := np.logaddexp(*logs))
        expected.append(np.exp(logs - total))
        squares = np.nan_to_num((y - np.array([[0, 1], [2, 3]])) ** 2)
        logs = np.logaddexp(*((logs - total)[:, None] + np.log(transitions) - squares / 2))
    found = [stream.extend({"Y": block})["S"].probabilities for block in blocks]
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-9, atol=1e-12)
    assert stream.loglik == pytest.approx(loglik, rel=1e-12)


@pytest.mark.parametrize("seen", [SYMBOLS, {"parents": ["S"], "cpd": "Normal(S, 1)"}])
def test_exact_work_on_a_long_series_is_refused_in_its_first_steps(seen):
    with pytest.raises(sc.LimitError, match=r"300,000 steps.*Leave out exact=True"):
        hmm(seen).loglik({"Y": np.arange(300_000) % 2}, exact=True)


def test_a_stream_takes_gaps_and_survives_a_refused_row():
    emission = {"states": 3, "parents": ["S"], "cpd": [[0.9, 0.1, 0], [0.25, 0.75, 0]]}
    stream = hmm(emission).compile().stream()
    for row in ({"Y": 0}, {"Y": None}, {}):
        stream.update(row)
    with pytest.raises(sc.DataError, match=r"row 4 of the stream.*impossible"):
        stream.update({"Y": 2})
    with pytest.raises(sc.DataError, match="first row made hidden"):
        stream.update({"Y": 1, "S": 0})
    close(np.exp(stream.update({"Y": 1}).loglik), 0.290525)
    assert stream.rows == 4


def test_a_stream_of_a_static_model():
    stream = model(S={"states": 2, "cpd": [0.6, 0.4]}, Y=SYMBOLS).compile(observed="Y").stream()
    close([stream.update({"Y": y})["S"].probabilities[0] for y in (0, 1, 0)], [27 / 32, 1 / 6, 27 / 32])


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def print_peaks():
    gc.disable()  # a collection empties Python's lists of free objects, and refilling them looks like growth
    kernel = hmm("Normal(S, 1)").compile(backend="native")
    data = {"Y": np.random.default_rng(0).normal(size=2_000_000)}
    stream = kernel.stream(lag=2)
    kernel.loglik(data)
    for value in data["Y"][:3000]:
        stream.update({"Y": value})
    print(peak(lambda: kernel.loglik(data)))
    print(peak(lambda: all(stream.update({"Y": value}) for value in data["Y"][:3000])))


@pytest.mark.slow
def test_memory_is_flat(pytestconfig):
    # In a process of its own, since what other tests left running would be traced too.
    command = [
        sys.executable,
        "-c",
        "from tests.inference.discrete.test_streaming_and_limits import print_peaks; print_peaks()",
    ]
    of_loglik, of_stream = map(int, subprocess.check_output(command, cwd=pytestconfig.rootpath).split())
    assert of_loglik < 200_000
    assert of_stream < 50_000


def path_chances(values):
    probabilities = {
        path: CHAIN["initial"][path[0]]
        * np.prod([CHAIN["cpd"][old][new] for old, new in pairwise(path)])
        * np.prod([SYMBOLS["cpd"][state][value] for state, value in zip(path, values, strict=True)])
        for path in product(range(2), repeat=len(values))
    }
    return {path: probability / sum(probabilities.values()) for path, probability in probabilities.items()}


@on_each_backend
def test_pairwise_posteriors(backend):
    expected = np.zeros((3, 2, 2))
    for first, values in ((0, [0, 1, 1]), (2, [1, 0])):
        for path, probability in path_chances(values).items():
            for at, pair in enumerate(pairwise(path), first):
                expected[at][pair] += probability
    data = {"Y": [0, 1, 1, 0, 1, 0]}
    result = hmm(SYMBOLS, M=MIXER).pairwise(data, [3, 1, 2], backend=backend)
    close(result["S"].probabilities, expected)
    close(result["M"].probabilities, np.array(MIXER["cpd"]).T @ expected @ MIXER["cpd"])


@on_each_backend
def test_paths_follow_the_posterior(backend):
    values, count = [0, 1, 0], 20_000
    kernel = hmm(SYMBOLS, M=MIXER).compile(backend=backend)
    paths = kernel.sample_paths({"Y": values * 2}, count, [3, 3], seed=1)
    found = Counter(map(tuple, paths["S"][:, :3].tolist()))
    for path, probability in path_chances(values).items():
        assert abs(found[path] - count * probability) < 4 * np.sqrt(count * probability)
    assert abs(np.corrcoef(paths["S"][:, 1], paths["S"][:, 4])[0, 1]) < 0.03
    assert abs(paths["M"][paths["S"] == 0].mean() - 0.7) < 0.01
    assert (kernel.sample_paths({"Y": values * 2}, count, [3, 3], seed=1)["S"] == paths["S"]).all()


def chains(count):
    nodes = {f"C{at}": CHAIN | {"parents": [f"C{at}[t-1]"]} for at in range(count)}
    return model(**nodes, Y={"parents": list(nodes), "cpd": f"Normal({' + '.join(nodes)}, 1)"})


def test_chains_are_moved_one_at_a_time():
    assert f"{8 * 512 + 256:,} products" in chains(8).compile(observed="Y").plan


def test_a_plan_too_large_is_refused_with_its_size():
    with pytest.raises(sc.LimitError, match=r"1,099,511,627,776 entries.*particles"):
        chains(40).loglik({"Y": [0.5]})
    with pytest.raises(sc.LimitError, match=r"GiB.*particles"):
        hmm({**LAGGED, "parents": ["S", "S[t-18]"], "cpd": "Normal(S[t-18], 1)"}).smooth(
            {"Y": np.zeros(10**7)}
        )


@on_each_backend
def test_zeros_of_a_banded_table_are_skipped(backend):
    transitions = sum(
        np.roll(np.eye(24), shift, axis=1) * probability
        for shift, probability in enumerate([0.5, 0.25, 0.25])
    )
    kernel = hmm("Normal(S/4, 1)", initial=np.eye(24)[0], transitions=transitions).compile(backend=backend)
    assert "without its zeros" in kernel.plan
    message, best, values = np.eye(24)[0], np.eye(24)[0], np.linspace(0, 5, 30)
    for at, value in enumerate(values):
        density = np.exp(-((value - np.arange(24) / 4) ** 2) / 2) / np.sqrt(2 * np.pi)
        message = (message @ transitions if at else message) * density
        best = ((best[:, None] * transitions).max(axis=0) if at else best) * density
    result = kernel.smooth({"Y": values})
    close(result.loglik, np.log(message.sum()))
    close(result["S"].probabilities[[0, -1]], [np.eye(24)[0], message / message.sum()])
    close(kernel.viterbi({"Y": values}).log_joint, np.log(best.max()))


def test_other_values_make_no_new_program():
    hmm(["Normal(0, 1)", "Normal(m, 2)"], {"m": 3}).smooth({"Y": VALUES})
    before = compiled.cache_info().misses
    hmm(["Normal(5, 5)", "Normal(m, 1)"], {"m": 1}, transitions=[[0.5, 0.5], [0.1, 0.9]]).smooth(
        {"Y": VALUES}
    )
    assert compiled.cache_info().misses == before


def test_a_small_job_does_not_wait_for_the_compiler(monkeypatch):
    from symbcpd.inference.core import runtime

    asked, prepare = [], runtime.prepare
    monkeypatch.setattr(
        runtime, "prepare", lambda program, backend, **_: asked.append(backend) or prepare(program, "numpy")
    )
    network = hmm("Logistic(S, 2)")
    network.loglik({"Y": VALUES})
    assert asked == ["numpy"]
    network.loglik({"Y": VALUES * 1000})
    assert asked == ["numpy", "native"]


def test_kernels_and_results_survive_pickling():
    kernel = hmm(SYMBOLS).compile(observed="Y")
    result = kernel.smooth({"Y": [0, 1]})
    close(pickle.loads(pickle.dumps(kernel)).loglik({"Y": [0, 1]}), result.loglik)
    close(pickle.loads(pickle.dumps(result))["S"].probabilities, result["S"].probabilities)
