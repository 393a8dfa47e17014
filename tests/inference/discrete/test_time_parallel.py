"""A long sequence is run in overlapping pieces, and must give what it gives whole."""

import numpy as np
import pytest
from scipy.stats import norm

import symbcpd as sc
from symbcpd.inference.discrete.time_parallel import ParallelInTime

ROWS = 20_483
START, MEANS = np.array([0.5, 0.25, 0.25]), np.array([-2.0, 0.0, 3.0])


@pytest.fixture
def cuts(monkeypatch):
    """For each call, whether the pieces' result was used."""
    outcomes, call = [], ParallelInTime.__call__

    def spy(*arguments):
        outcomes.append((found := call(*arguments)) is not None)
        return found

    monkeypatch.setattr(ParallelInTime, "__call__", spy)
    return outcomes


def transitions(stay):
    return np.full((3, 3), (1 - stay) / 2) + np.eye(3) * (3 * stay - 1) / 2


def chain(stay, threads=1):
    nodes = {
        "S": {"states": 3, "parents": ["S[t-1]"], "initial": START, "cpd": transitions(stay)},
        "Y": {"parents": ["S"], "cpd": "Normal(mu[S], 1)"},
    }
    return sc.Model.from_dict({"parameters": {"mu": MEANS}, "nodes": nodes}).compile(threads=threads)


def by_the_book(stay, y):
    """The log-likelihood, the filtered and smoothed probabilities, and the best path's log probability."""
    transition, log_densities = transitions(stay), np.nan_to_num(norm.logpdf(y[:, None], MEANS))
    tops = log_densities.max(axis=1)
    densities, filtered, loglik = (
        np.exp(log_densities - tops[:, None]),
        np.empty_like(log_densities),
        tops.sum(),
    )
    predicted, scores = START, np.log(START)
    for row, density in enumerate(densities):
        size = predicted @ density
        filtered[row], loglik = predicted * density / size, loglik + np.log(size)
        predicted, last = filtered[row] @ transition, scores + log_densities[row]
        scores = (last[:, None] + np.log(transition)).max(axis=0)
    smoothed = filtered.copy()
    for row in reversed(range(len(y) - 1)):
        smoothed[row] *= transition @ (smoothed[row + 1] / (filtered[row] @ transition))
    return loglik, filtered, smoothed, last.max()


def check(stay, y):
    kernel, data = chain(stay), {"Y": y}
    loglik, filtered, smoothed, log_joint = by_the_book(stay, y)
    assert kernel.loglik(data) == pytest.approx(loglik, rel=1e-12)
    np.testing.assert_allclose(kernel.filter(data)["S"].probabilities, filtered, rtol=1e-10, atol=1e-200)
    np.testing.assert_allclose(kernel.smooth(data)["S"].probabilities, smoothed, rtol=1e-10, atol=1e-200)
    best = kernel.viterbi(data)
    path = best["S"]  # in a gap, many are as good
    steps = np.log([START[path[0]], *transitions(stay)[path[:-1], path[1:]]])
    assert steps.sum() + np.nansum(norm.logpdf(y, MEANS[path])) == pytest.approx(log_joint, rel=1e-11)
    assert best.log_joint == pytest.approx(log_joint, rel=1e-11)


def series(rows=ROWS):
    rng = np.random.default_rng(0)
    return rng.normal(MEANS[rng.integers(3, size=rows // 10 + 1).repeat(10)[:rows]])


def test_pieces_give_what_the_textbook_recursions_give(cuts):
    y = series()
    y[5::97] = np.nan
    check(0.875, y)
    assert cuts == [True] * 4


# Pieces' own rows end at row 2,700 going forward, and at 2,680 with a pass back.
@pytest.mark.parametrize(
    "gap, cut", [(np.s_[2400:2750], [False, False, False]), (np.s_[2670:3000], [True, True, False])]
)
def test_a_chain_that_remembers_across_a_seam_is_run_whole(cuts, gap, cut):
    y = series()
    y[gap], y[gap.start - 40 : gap.start], y[gap.stop : gap.stop + 40] = np.nan, MEANS[0], MEANS[2]
    check(1 - 2**-8, y)
    assert cuts[:3] == cut


def test_the_number_of_threads_changes_no_bit(cuts):
    data = {"Y": series(1_000_000)}
    one, two = (chain(0.875, threads).smooth(data) for threads in (1, 2))
    assert cuts == [True, True]
    assert one.loglik == two.loglik
    assert np.array_equal(one["S"].probabilities, two["S"].probabilities)


def test_lags_of_states_and_of_data_cross_the_seams(cuts):
    model = sc.load("hamilton")
    data = {"Y": np.random.default_rng(1).normal(0.7, 1, ROWS)}
    whole = {"Y": np.append(data["Y"], np.ones(5))}, [ROWS, 5]
    np.testing.assert_allclose(
        model.smooth(data)["S"].probabilities, model.smooth(*whole)["S"].probabilities[:ROWS], rtol=1e-10
    )
    assert np.array_equal(model.viterbi(data)["S"], model.viterbi(*whole)["S"][:ROWS])
    assert cuts == [True, True]


@pytest.mark.parametrize(
    "first, sds, questions, is_cut",
    # In the second, a piece's start suits only an unreachable state, which rounds its message away.
    [([0.5, 0.5], [1e-6, 1e-6], ("loglik", "viterbi"), True), ([1, 0], [1e-8, 1], ("viterbi",), False)],
)
def test_a_start_that_is_absurd_in_later_rows_costs_no_digit(cuts, first, sds, questions, is_cut):
    """A random walk from a known point. Its states are independent, so each row has its own answer."""
    rows, transition, spreads = 8 * ROWS, np.full((2, 2), 0.5), np.array([1.0, 3.0])
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": first, "cpd": transition},
        "Y": {
            "parents": ["S", "Y[t-1]"],
            "initial": [f"Normal(0, {sd})" for sd in sds],
            "cpd": "Normal(Y[t-1], sd[S])",
        },
    }
    model = sc.Model.from_dict({"parameters": {"sd": spreads}, "nodes": nodes})
    y = np.append(0, np.random.default_rng(0).normal(size=rows).cumsum())
    log_densities, opening = (
        norm.logpdf(np.diff(y)[:, None], 0, spreads) + np.log(0.5),
        norm.logpdf(0, 0, sds[0]),
    )
    best = model.viterbi({"Y": y})
    assert np.array_equal(best["S"][1:], log_densities.argmax(axis=1))
    assert best.log_joint == pytest.approx(
        np.log(first[0]) + opening + log_densities.max(axis=1).sum(), rel=1e-12
    )
    if "loglik" in questions:
        assert model.loglik({"Y": y}) == pytest.approx(
            opening + np.logaddexp(*log_densities.T).sum(), rel=1e-12
        )
    assert cuts == [is_cut] * len(questions)


def test_an_impossible_row_is_still_named(cuts):
    nodes = {
        "S": {"states": 3, "parents": ["S[t-1]"], "initial": START, "cpd": transitions(0.875)},
        "Y": {"parents": ["S"], "cpd": "Uniform(S - 9, S + 9)"},
    }
    model, y = sc.Model.from_dict({"nodes": nodes}), series()
    y[15_000] = 50
    assert model.loglik({"Y": y}) == -np.inf
    with pytest.raises(sc.Error, match="row 15001"):
        model.filter({"Y": y})
    assert cuts == [False, False]
