"""What a user of the particle filter meets besides its numbers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import symbcpd as sc
from symbcpd.cli.main import main

RETURNS = {"Return": np.random.default_rng(0).normal(size=12)}
SMALL = {"particles": 100, "seed": 1}


def model(**nodes):
    return sc.Model.from_dict({"nodes": nodes}).compile(backend="numpy")


def walk(sensor):
    return model(
        X={"parents": ["X[t-1]"], "initial": "Laplace(0, 1)", "cpd": "Laplace(X[t-1], 1)"},
        Y={"parents": ["X"], "cpd": sensor},
    )


def test_a_seed_fixes_the_result_whatever_the_threads_backend_or_question():
    volatility, lengths = sc.load("volatility"), [5, 1, 4, 2]
    twin = volatility.filter(RETURNS, lengths, backend="numpy", **SMALL)
    one, four = (volatility.filter(RETURNS, lengths, threads=count, **SMALL) for count in (1, 4))
    assert one.loglik == four.loglik
    assert_array_equal(one["X"].mean, four["X"].mean)
    assert_allclose(one["X"].mean, twin["X"].mean)
    assert volatility.loglik(RETURNS, lengths, backend="numpy", **SMALL) == pytest.approx(one.loglik)
    assert volatility.filter(RETURNS, lengths, particles=100, seed=2).loglik != one.loglik
    assert one.ess.shape == (12,) and one.loglik.ess == one.ess.min() and not one.collapsed.any()


@pytest.mark.parametrize("lag", [0, 2])
def test_a_stream_equals_the_whole(lag):
    kernel = sc.load("volatility").compile(["Return"], backend="numpy")
    whole, stream = kernel.smooth(RETURNS, lag=lag, **SMALL), kernel.stream(lag, **SMALL)
    results = [stream.update({"Return": value}) for value in RETURNS["Return"]][lag:]
    assert_allclose([*(each["X"].mean for each in results), *stream.pending()["X"].mean], whole["X"].mean)
    assert results[-1]["X"].stderr == pytest.approx(whole["X"].stderr[-1 - lag])
    assert (stream.loglik, stream.loglik.stderr) == pytest.approx((whole.loglik, whole.loglik.stderr))


@pytest.mark.parametrize("lag", [0, 2])
def test_a_stream_takes_blocks_of_rows(lag):
    kernel = sc.load("volatility").compile(["Return"], backend="numpy")
    whole, stream = kernel.smooth(RETURNS, lag=lag, **SMALL)["X"], kernel.stream(lag, **SMALL)
    parts = [stream.extend({"Return": piece})["X"] for piece in np.split(RETURNS["Return"], [1, 5, 6])]
    parts.append(stream.pending()["X"])
    assert_allclose(np.concatenate([each.mean for each in parts]), whole.mean)
    assert_allclose(np.concatenate([each.stderr for each in parts]), whole.stderr)


def test_paths_follow_a_transition_without_noise():
    still = model(
        X={"parents": ["X[t-1]"], "initial": "Laplace(0, 1)", "cpd": "Normal(X[t-1] + 1, 0)"},
        Y={"parents": ["X"], "cpd": "Laplace(X, 1)"},
    )
    paths = still.sample_paths({"Y": [0, 1, 3]}, 50, **SMALL)
    assert paths.guarantee == "estimated" and paths["X"].shape == (50, 3) and paths["X"][:, 0].std() > 0.2
    assert_allclose(np.diff(paths["X"]), 1)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("Beta(0.5, 2)", stats.beta(0.5, 2)),
        ("Binomial(30, 0.2)", stats.binom(30, 0.2)),
        ("Density(exp(-x^4)/(2*gamma(5/4)), x, -oo, oo)", stats.gennorm(4)),
    ],
)
def test_samplers_with_loops_draw_for_each_particle(text, law):
    found = model(X={"cpd": text}, Y={"cpd": "Normal(0, 1)"}).filter({"Y": [0]}, particles=2000, seed=0)["X"]
    assert abs(found.mean[0] - law.mean()) < 4 * law.std() / 2000**0.5
    assert found.sd[0] == pytest.approx(law.std(), rel=0.1)


def test_a_collapse_is_reported_with_its_row():
    with pytest.warns(sc.CollapseWarning, match=r"row 3 .*collapsed"):
        found = walk("Normal(X, 1)").filter({"Y": [0, 1, 60]}, **SMALL)
    assert found.collapsed.tolist() == [False, False, True]
    narrow, data = walk("Uniform(X - 2, X + 2)"), {"Y": [0, 0, 500, 0]}
    with pytest.raises(sc.CollapseError, match=r"row 3 .*none of them"):
        narrow.filter(data, **SMALL)
    with pytest.warns(sc.CollapseWarning, match="row 3 "):
        loglik = narrow.loglik(data, **SMALL)
    assert (loglik, loglik.stderr) == (-np.inf, np.inf)
    stream = narrow.stream(**SMALL)
    stream.update({"Y": 0})
    with pytest.raises(sc.CollapseError, match="row 2 of the stream"):
        stream.update({"Y": 500})
    assert stream.update({"Y": 0}).guarantee == "estimated" and stream.rows == 2


LEVEL = sc.Model.from_dict(
    {
        "parameters": {"step": 0.01, "noise": 1},
        "nodes": {
            "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], step)"},
            "Y": {"parents": ["X"], "cpd": "Normal(X, noise)"},
        },
    }
)


def test_errors_after_a_collapse_are_unknown_until_it_is_forgotten():
    quick, data = LEVEL.with_parameters(step=1), np.random.default_rng(0).normal(size=60)
    data[10] = 15
    with pytest.warns(sc.CollapseWarning, match="row 11 "):
        found = quick.filter({"Y": data}, particles=1000, method="bootstrap", seed=0)
    error, miss = found["X"].stderr, found["X"].mean - quick.filter({"Y": data}, backend="numpy")["X"].mean
    assert found.loglik.stderr == np.inf and abs(miss[10]) > 1 and (abs(miss) < 5 * error).all()
    assert np.isfinite(error[:10]).all() and np.isfinite(error[40:]).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symbcpd.CollapseWarning")
@pytest.mark.parametrize("jump", [2, 3])
def test_errors_just_short_of_a_collapse_are_honest_or_unknown(jump):
    level = LEVEL.with_parameters(step=0.1)
    data = {"Y": level.sample(120, seed=1)["Y"] + np.repeat([0, jump], [50, 70])}
    runs = [level.loglik(data, particles=10_000, seed=seed) for seed in range(20)]
    assert all(abs(run - level.loglik(data)) < 4 * run.stderr for run in runs)


def test_a_gradual_collapse_is_reported_though_each_step_has_even_weights():
    data = {"Y": np.repeat([0.0, 4.0], [50, 100])}
    with pytest.warns(sc.CollapseWarning, match="ancestors"):
        found = LEVEL.filter(data, particles=1000, method="bootstrap", seed=0)
    miss = found["X"].mean - LEVEL.filter(data, backend="numpy")["X"].mean
    assert found.ess.min() > 100 and found.loglik.stderr == np.inf
    assert abs(miss[-1]) > 1 and (abs(miss) < 5 * found["X"].stderr).all()


def test_errors_at_a_long_lag_allow_for_shared_ancestors():
    quick, options = LEVEL.with_parameters(step=1), {"lag": 40, "method": "bootstrap"}
    data = {"Y": np.sin(np.arange(400))}
    right = quick.smooth(data, backend="numpy")["X"].mean
    found = quick.smooth(data, particles=256, seed=0, **options)["X"]
    assert 0.7 < np.linalg.norm(found.mean - right) / np.linalg.norm(found.stderr) < 1.3
    with pytest.warns(sc.CollapseWarning, match="row 1 .*few ancestors"):
        found = quick.smooth({"Y": np.zeros(100)}, particles=30, seed=0, **options)
    assert found.collapsed[0] and found["X"].stderr[0] == np.inf > found["X"].stderr[-1]


def test_a_constant_that_fearnhead_clifford_resampling_loses_is_reported():
    nodes = {
        "C": {"states": 2, "parents": ["C[t-1]"], "initial": [0.5, 0.5], "cpd": [[1, 0], [0, 1]]},
        "S": {"states": 2, "parents": ["C"], "cpd": [[0.7, 0.3], [0.3, 0.7]]},
        "X": {"parents": ["X[t-1]", "S"], "initial": "Normal(0, 1)", "cpd": "Normal(0.9*X[t-1] + S, 0.3)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    data = {"Y": np.random.default_rng(0).normal(5, 1.5, 2000)}
    with pytest.warns(sc.CollapseWarning):
        found = sc.Model.from_dict({"nodes": nodes}).filter(data, particles=64, seed=0)["C"]
    is_lost = found.probabilities.min(axis=1) == 0
    assert is_lost.any() and np.isinf(found.stderr[is_lost]).all() and np.isfinite(found.stderr[:5]).all()


def test_a_constant_that_is_sampled_is_never_forgotten():
    nodes = {
        "C": {"parents": ["C[t-1]"], "initial": "Laplace(0, 1)", "cpd": "Normal(C[t-1], 0)"},
        "Z": {"cpd": "Laplace(0, 2)"},
        "Y": {"parents": ["C", "Z"], "cpd": "Laplace(C + Z, 1)"},
    }
    with pytest.warns(sc.CollapseWarning):
        found = sc.Model.from_dict({"nodes": nodes}).filter({"Y": np.zeros(400)}, particles=1000, seed=0)
    assert np.isfinite(found["C"].stderr[:5]).all() and np.isinf(found["C"].stderr[200:]).all()


def test_counts_and_values_are_arguments(monkeypatch):
    data = {"Y": [None, 0.5]}
    LEVEL.filter(data, particles=1000, method="bootstrap", seed=0)
    with monkeypatch.context() as patch:
        patch.setattr("symbcpd.inference.particles.running.Candidates", None)
        for count in (257, 1001, 2048):
            found = LEVEL.with_parameters(step=1 / count).filter(
                data, particles=count, method="bootstrap", seed=0
            )
            assert found.ess[0] == pytest.approx(count)
        found = LEVEL.with_parameters(noise=2).filter(data, particles=2000, method="bootstrap", seed=0).loglik
    assert abs(found - stats.norm(0, np.sqrt(5.0001)).logpdf(0.5)) < 5 * found.stderr < 0.05


def test_a_value_that_makes_a_point_mass_gets_a_program_of_its_own():
    parameters, options = {"sd": [1, 1]}, {"particles": 50, "seed": 0, "backend": "numpy"}
    nodes = {"S": {"states": 2, "cpd": [0.5, 0.5]}, "Y": {"parents": ["S"], "cpd": "Normal(0, sd[S])"}}
    sensor = sc.Model.from_dict({"parameters": parameters, "nodes": nodes})
    assert sensor.filter({"Y": [0]}, **options)["S"].probabilities[0, 1] == pytest.approx(0.5)
    assert sensor.with_parameters(sd=[1, 0]).filter({"Y": [0]}, **options)["S"].probabilities[0, 1] == 1


@pytest.mark.parametrize(
    ("sensor", "cause"), [("Normal(0, X)", "sd must be"), ("Normal(log(X), 1)", "not a number")]
)
def test_a_broken_density_is_named_with_its_row(sensor, cause):
    with pytest.raises(sc.ModelError, match=rf"row 2 .*node 'Y'.*{cause}"):
        walk(sensor).loglik({"Y": [None, 1]}, **SMALL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exact": True}, "no exact recursion"),
        ({"exact": True, "particles": 10}, "Leave one of them out"),
        ({"particles": 1}, "2 or more"),
        ({"particles": 10**9}, "the limit"),
        ({"seed": "x"}, "`seed`"),
        ({"components": 2}, "node 'X' is not finite, nor Gaussian and read only linearly"),
        ({"components": 2, "particles": 10}, "does not take `particles`"),
        ({"method": "guess"}, "no method 'guess'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sc.Error, match=message):
        sc.load("volatility").filter(RETURNS, **options)


def test_the_command_line(tmp_path, capfd):
    (path := tmp_path / "returns.csv").write_text("Return\n0.5\n-1\n")
    options = ["volatility", str(path), "--particles", "100", "--seed", "1", "--backend", "numpy", "--json"]
    right = sc.load("volatility").filter(path, backend="numpy", **SMALL)
    assert main(["filter", *options]) == 0
    found = json.loads(capfd.readouterr().out)
    assert (found["guarantee"], found["stderr"]) == ("estimated", right.loglik.stderr)
    assert (found["ess"], found["X"]["stderr"]) == (right.ess.tolist(), right["X"].stderr.tolist())
    assert main(["filter", *options[:-1]]) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith("X.mean,X.sd,X.stderr,ess\n") and "an estimate" in printed.err
    assert main(["loglik", *options]) == 0
    found = json.loads(capfd.readouterr().out)
    assert (found["loglik"], found["ess"]) == pytest.approx((right.loglik, right.ess.min()))


def test_too_many_particles_for_the_memory_are_refused_at_once():
    nodes = {"X": {"parents": ["X[t-1000]"], "initial": "Laplace(0, 1)", "cpd": "Laplace(X[t-1000], 1)"}}
    with pytest.raises(sc.LimitError, match=r"GiB.*fewer particles"):
        model(**nodes, Y={"parents": ["X"], "cpd": "Normal(X, 1)"}).loglik({"Y": [0]}, particles=10**8)


def test_long_lags_are_held_as_values():
    plan = model(
        X={"parents": ["X[t-100]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-100], 1)"},
        S={"states": 2, "cpd": [0.5, 0.5]},
        Y={"parents": ["X", "S"], "cpd": "Normal(X, 1 + S)"},
    ).plan
    assert "guided      X (" in plan
