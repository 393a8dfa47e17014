"""Random linear-Gaussian networks against the exact joint distribution of the unrolled network."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from tests.oracles.gaussian import Law, Part, Unrolled, exact, layout


def random_case(seed, largest=3, rows=5):
    """Up to three nodes with singular noise, and partly missing data from them. The last is observed."""
    rng = np.random.default_rng(seed)
    sizes = dict(zip("ABC", rng.integers(1, largest + 1, rng.integers(2, 4)).tolist(), strict=False))

    def numbers(*shape):
        return rng.choice([-1.5, -0.5, 0, 0, 0.3, 1, 2], shape).tolist()

    def law(name, parents, bends=True):
        size = sizes[name]
        root = np.array(numbers(size, size)) * (rng.random(size) < 0.8)
        bent = tuple(part for part in ("offset", "slopes", "root") if bends and rng.random() < 0.15)
        return Law(
            numbers(size), {each: numbers(size, sizes[each[0]]) for each in parents}, root.tolist(), bent
        )

    parts, priors = [], set()
    observed = [name for name in sizes if name == max(sizes) or (name != "A" and rng.random() < 0.5)]
    for name in sizes:
        within = [(other, 0) for other in sizes if other < name and rng.random() < 0.8]
        lagged = [
            (other, lag)
            for other in sizes
            for lag in (1, 2)
            if rng.random() < (0.7 if other == name else 0.3) / lag
        ]
        start = rng.choice(["initial", "prior", "given"])
        initial = law(name, within) if lagged else None
        if start == "prior" and all(lag == 1 for _, lag in lagged):
            initial, priors = None, priors | {other for other, _ in lagged}
        elif start == "given" and lagged and name in observed:
            initial = "given"
        parts.append(Part(name, law(name, within + lagged), initial))
    parts = [
        replace(part, prior=law(part.name, [], False)) if part.name in priors else part for part in parts
    ]

    data = {"U": rng.choice([-1, 0.5, 0.5], rows), "S": rng.integers(2, size=rows)}
    data |= {name: rng.integers(-3, 4, (rows, sizes[name])).astype(float) for name in observed}
    truth = Unrolled(parts, data)
    # A value that the others fix takes what they fix it to, if a float can say that.
    for row in range(rows):
        for part in (part for part in parts if part.name in observed):
            for element, at in enumerate(truth.at[part.name, row]):
                value = truth.mean[at] if truth.cov[at, at] == 0 else exact(data[part.name][row, element])
                is_given = part.initial == "given" and row < part.reach
                is_kept = is_given or (exact(float(value)) == value and rng.random() < 0.75)
                data[part.name][row, element] = value if is_kept else np.nan
                if is_kept:
                    truth.observe(at, value)
    return parts, data


def columns(parts, data):
    return data | {part.name: data[part.name][:, 0] for part in parts if part.size == 1 and part.name in data}


def stages(parts, data):
    """The joint given the steps up to each."""
    joint = Unrolled(parts, data)
    for row in range(len(data["U"])):
        joint.observe_row(row)
        yield copy.copy(joint)


def assert_moments(found, expected, within=1e-9):
    """`expected` holds each step's exact mean and covariance."""
    means, covs = (np.array(part) for part in zip(*expected, strict=True))
    mean, cov = np.reshape(found.mean, means.shape), np.reshape(found.cov, covs.shape)
    if mean.dtype == object:
        assert (mean == means).all() and (cov == covs).all()
        return
    sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2).astype(float))
    assert (np.abs(mean - means) <= within * (sds + np.abs(means) + (sds == 0))).all()
    # The error is relative to each element's own sd, so a variance of zero must be exactly zero.
    assert (np.abs(cov - covs.astype(float)) <= within * sds[:, :, None] * sds[:, None, :]).all()


def check(seed, options, tasks, **shape):
    parts, data = random_case(seed, **shape)
    kernel, table = (
        sc.Model.from_dict(layout(parts)).compile(backend=options.get("backend")),
        columns(parts, data),
    )
    exactly = {"exact": options.get("exact", False)}
    known = list(stages(parts, data))
    rows, last = range(len(known)), known[-1]
    hidden = [part.name for part in parts if part.name not in data]
    assert float(kernel.loglik(table, **exactly)) == pytest.approx(last.loglik, rel=1e-9, abs=1e-9)
    for lag in (each for each in (0, 1, None) if each in tasks):
        found = kernel.smooth(table, lag=lag, **exactly)
        assert set(hidden) <= set(found) and float(found.loglik) == pytest.approx(
            last.loglik, rel=1e-9, abs=1e-9
        )
        for name in found:
            given = (last if lag is None else known[min(row + lag, rows[-1])] for row in rows)
            assert_moments(found[name], [joint.moments((name, row)) for row, joint in enumerate(given)])
    if "pairwise" in tasks:
        found = kernel.pairwise(table, nodes="A", **exactly)["A"]
        assert_moments(found, [last.moments(("A", row - 1), ("A", row)) for row in rows[1:]])
    if "predict" in tasks:
        past = {name: column[:2] for name, column in table.items()}
        found = kernel.predict(
            past, steps=len(rows) - 2, inputs={"U": data["U"][2:], "S": data["S"][2:]}, **exactly
        )
        for part in parts:
            assert_moments(found[part.name], [known[1].moments((part.name, row)) for row in rows[2:]])
    if "viterbi" in tasks:
        path, joint = kernel.viterbi(table, **exactly), Unrolled(parts, data)
        for row, part in ((row, part) for row in rows for part in parts):
            mean = last.moments((part.name, row))[0]
            known_here = np.full(part.size, True) if part.name in path else ~np.isnan(data[part.name][row])
            for at, value in zip(
                np.array(joint.at[part.name, row])[known_here], mean[known_here], strict=True
            ):
                joint.observe(at, value)
            if part.name in path:
                assert np.ravel(path[part.name][row]).astype(float) == pytest.approx(
                    mean.astype(float), 1e-9, 1e-9
                )
        assert float(path.log_joint) == pytest.approx(joint.loglik, rel=1e-9, abs=1e-9)
    if "stream" in tasks:
        stream = kernel.stream(lag=1)
        found = [stream.update({name: column[row] for name, column in table.items()}) for row in rows]
        for row in rows[1:]:
            assert_moments(found[row]["A"], [known[row].moments(("A", row - 1))])
        assert stream.loglik == pytest.approx(last.loglik, rel=1e-9, abs=1e-9)


TASKS = (0, 1, None, "pairwise", "predict", "viterbi", "stream")
seeds = st.integers(0, 2**32)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=2)
@given(seeds)
def test_floats_agree_with_the_joint(task, seed):
    # Hypothesis starts each task from the same seed.
    check(seed + TASKS.index(task), {"backend": "numpy"}, [task], largest=2, rows=4)


@pytest.mark.slow
def test_a_path_through_nodes_without_noise_has_the_models_own_density():
    check(5248979, {"backend": "numpy"}, ["viterbi"])


@pytest.mark.slow
@settings(max_examples=4)
@given(seeds, st.sampled_from(TASKS[:-1]))
def test_exact_results_equal_the_joint(seed, task):
    check(seed, {"exact": True}, [task], largest=1, rows=3)
