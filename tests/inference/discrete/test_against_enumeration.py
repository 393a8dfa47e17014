"""Random small dynamic networks, through the public API, against enumeration of the unrolled network."""

import math
import os
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy as sp
from hypothesis import Phase, assume, given, seed, settings
from hypothesis import strategies as st

import symbcpd as sc
from tests.oracles import enumeration
from tests.oracles.enumeration import Variable

THOROUGHNESS = int(os.environ.get("SYMBCPD_TEST_THOROUGHNESS", 1))
MOST_WORLDS = 3000


def random_row(rng, size):
    weights = [rng.choice([0, 1, 1, 2, 3, 5]) for _ in range(size)]
    weights[rng.randrange(size)] += 1
    return tuple(Fraction(weight, sum(weights)) for weight in weights)


@st.composite
def networks(draw):
    rng = draw(st.randoms(use_true_random=True))
    sizes = dict(
        zip("ABCD", draw(st.lists(st.sampled_from([2, 2, 3]), min_size=2, max_size=4)), strict=False)
    )
    names = list(sizes)

    def table(name, parents):
        rows = product(*(range(sizes[parent]) for parent, _ in parents))
        return {row: random_row(rng, sizes[name]) for row in rows}

    network, with_prior, settled = [], set(), set()
    for at, name in enumerate(names):
        if at == 0 and draw(st.sampled_from([False, False, False, True])):
            network.append(Variable(name, sizes[name], input=True))
            continue
        links = [(name, 1), *((other, 0) for other in names[:at])] * 3 + list(product(names, [1, 2]))
        parents = tuple(draw(st.lists(st.sampled_from(links), min_size=1, max_size=3, unique=True)))
        variable = Variable(name, sizes[name], parents, table(name, parents))
        lagged = {parent for parent, lag in parents if lag}
        starts = ["table", "table", "given"] if lagged else [None]
        if variable.lag == 1 and not any(each.input and each.name in lagged for each in network):
            starts += ["prior"] * 2
        if lagged and {parent for parent, _ in parents} <= settled | {name}:
            starts += ["stationary"] * 3
        start = draw(st.sampled_from(starts))
        if start == "prior":
            with_prior |= lagged
        elif start == "table":
            variable = replace(variable, initial=table(name, [each for each in parents if not each[1]]))
        else:
            variable = replace(variable, initial=start)
        if start == "stationary":
            settled.add(name)
        network.append(variable)
    chains = [variable for variable in network if variable.name in settled]
    assume(not chains or (math.prod(each.size for each in chains) <= 6 and enumeration.stationary(chains)))
    return [replace(v, prior=random_row(rng, v.size)) if v.name in with_prior else v for v in network]


@st.composite
def cases(draw):
    """(network, observed names, sequences, the rows to predict after each)."""
    network = draw(networks())
    rng = draw(st.randoms(use_true_random=True))
    needed = [v.name for v in network if v.input or v.initial == "given"]
    chosen = draw(st.sets(st.sampled_from([v.name for v in network]), min_size=1, max_size=len(network) - 1))
    observed = [v for v in network if v.name in chosen or v.name in needed]
    gap_rate = draw(st.sampled_from([0, 0.3]))
    steps = draw(st.integers(1, 2))

    def cell(variable, t):
        must = variable.input or (variable.initial == "given" and t < variable.lag)
        return None if not must and rng.random() < gap_rate else rng.randrange(variable.size)

    def sequence(length):
        # Most random data is impossible under tables with zeros, so a few tries favour what is not.
        for _ in range(3):
            rows = [{v.name: cell(v, t) for v in observed} for t in range(length)]
            if count_worlds(network, rows) > MOST_WORLDS:
                return sequence(length - 1)
            if enumeration.likelihood(network, rows):
                break
        return rows

    sequences = [sequence(length) for length in draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))]
    futures = [[{v.name: cell(v, 0) for v in network if v.input} for _ in range(steps)] for _ in sequences]
    return network, [v.name for v in observed], sequences, futures


def count_worlds(network, rows):
    unknown = (v.size for row in rows for v in network if row.get(v.name) is None)
    return math.prod(unknown) * math.prod(v.size for v in network if v.prior) if rows[1:] else 1


class Backend:
    """Calls the model on the data, and compares exactly or to rounding."""

    def __init__(self, name, network, observed, sequences):
        self.exact = name == "exact"
        model = sc.Model.from_dict(enumeration.as_model(network))
        self.kernel = model.compile(backend=None if self.exact else name)
        self.data = columns(observed, sequences)
        self.lengths = [len(rows) for rows in sequences]

    def __call__(self, method, **options):
        return getattr(self.kernel, method)(self.data, lengths=self.lengths, exact=self.exact, **options)

    def check_log(self, found, probability):
        if self.exact:
            assert sp.exp(found) == probability
        else:
            assert found == pytest.approx(math.log(probability) if probability else -math.inf, abs=1e-12)

    def check_marginals(self, result, expected, names):
        assert set(result) >= set(names)
        for name in result:
            table = [row for each in expected for row in each[name]]
            if self.exact:
                assert result[name].probabilities.tolist() == table, name
            else:
                # With no absolute tolerance, a zero must be exactly zero.
                np.testing.assert_allclose(result[name].probabilities, np.array(table, float), rtol=1e-12)


def columns(names, sequences):
    return {name: [row[name] for rows in sequences for row in rows] for name in names}


def check_best_path(run, network, sequences, hidden):
    path = run("viterbi")
    assert set(path) >= set(hidden)
    parents = {name for variable in network for name, _ in variable.parents}
    names = [variable.name for variable in network if variable.name in {*hidden, *parents}]
    best, start = 1, 0
    for rows in sequences:
        weights = enumeration.path_weights(network, rows, names)
        part = slice(start, start + len(rows))
        found = tuple(tuple((path if name in path else run.data)[name][part]) for name in names)
        assert weights.get(found) == max(weights.values())
        best, start = best * weights[found], part.stop
    run.check_log(path.log_joint, best)


def check_prediction(run, network, sequences, futures):
    for rows, future in zip(sequences, futures, strict=True):
        is_unstarted = any(v.initial == "given" and len(rows) < v.lag for v in network)
        if is_unstarted or count_worlds(network, rows + future) > 10 * MOST_WORLDS:
            return
    inputs = columns([v.name for v in network if v.input], futures) or None
    expected = [enumeration.predicted(network, *pair) for pair in zip(sequences, futures, strict=True)]
    result = run("predict", steps=len(futures[0]), inputs=inputs)
    run.check_marginals(result, expected, [v.name for v in network if not v.input])


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "examples"), [("native", 3), ("numpy", 6), ("exact", 8)])
def test_every_answer_equals_enumeration(backend, examples):
    # Each example derives a dozen programs, so shrinking one would take minutes.
    @settings(max_examples=examples * THOROUGHNESS, phases=[Phase.generate])
    @seed(f"{backend} {THOROUGHNESS}")
    @given(cases())
    def check(case):
        check_answers(backend, *case)

    check()


def check_answers(backend, network, observed, sequences, futures):
    run = Backend(backend, network, observed, sequences)
    hidden = [variable.name for variable in network if variable.name not in observed]
    likelihood = math.prod(enumeration.likelihood(network, rows) for rows in sequences)
    run.check_log(run("loglik"), likelihood)
    if not likelihood:
        possible = [
            enumeration.likelihood(network, rows[: t + 1]) for rows in sequences for t in range(len(rows))
        ]
        for method in ("filter", "smooth", "viterbi"):
            with pytest.raises(sc.Error, match=rf"row {possible.index(0) + 1} .*impossible"):
                run(method)
        return

    smoothed = run("smooth")
    run.check_log(smoothed.loglik, likelihood)
    run.check_marginals(smoothed, [enumeration.smoothed(network, rows) for rows in sequences], hidden)
    run.check_marginals(run("filter"), [enumeration.lagged(network, rows, 0) for rows in sequences], hidden)
    run.check_marginals(
        run("smooth", lag=1), [enumeration.lagged(network, rows, 1) for rows in sequences], hidden
    )
    check_best_path(run, network, sequences, hidden)
    check_prediction(run, network, sequences, futures)
