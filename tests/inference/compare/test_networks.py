"""The other measures between networks, and the mutual information, against sums over all states."""

import math
import random
from collections import Counter

import pytest

import symbcpd as sc
from symbcpd.inference.compare import networks
from tests.divergence.test_measures import assert_encloses, measured
from tests.inference.discrete.test_variable_elimination import random_network
from tests.oracles import enumeration
from tests.oracles import measures as oracle
from tests.oracles.measures import law, mixture, mp
from tests.searches.measures import MEASURES

SIZES = {"A": 2, "B": 3, "C": 2}


def model(**nodes):
    return sc.Model.from_dict({"nodes": nodes})


def drawn(seed):
    """A random model, and the probability of each of its worlds."""
    network = random_network(random.Random(seed), SIZES)
    worlds = {tuple(sorted(world.items())): weight for world, weight in enumeration.worlds(network, [{}])}
    return sc.Model.from_dict(enumeration.as_model(network)), worlds


def by_sum(name, order, p, q):
    term, finish = oracle.definition(name, order)
    logs = ([mp.log(mp.mpmathify(side.get(world, 0))) for side in (p, q)] for world in p | q)
    return finish(mp.fsum(term(*each) for each in logs))


@pytest.mark.parametrize(("name", "order"), MEASURES)
@pytest.mark.parametrize("is_listed", [True, False])
def test_finite_networks(name, order, is_listed, monkeypatch):
    if not is_listed:
        monkeypatch.setattr(networks, "_MAX_CELLS", 1)
    for seed in range(0, 6 if is_listed else 2, 2):
        (p, own), (q, other) = drawn(seed), drawn(seed + 1)
        found, truth = measured(name, order, p, q, digits=12), by_sum(name, order, own, other)
        if found.guarantee == "estimated":
            assert name == "total_variation" and not is_listed and found.digits >= 2
            assert float(found) == pytest.approx(float(truth), rel=10.0**-found.digits)
        elif truth == oracle.inf:
            assert found.value == math.inf
        else:
            assert_encloses(found, truth, 12)
        assert name == "cross_entropy" or measured(name, order, p, drawn(seed)[0]).value == 0


@pytest.mark.parametrize(("name", "order"), MEASURES)
def test_a_switched_gaussian(name, order):
    """Far apart on one line, the switch's states are the parts of a mixture."""

    def switched(chance, mean, sd):
        rows = [f"Normal({mean}, 1)", f"Normal(100, {sd})"]
        return model(S={"states": 2, "cpd": [chance, 1 - chance]}, X={"parents": ["S"], "cpd": rows})

    sides = (0.5, 0, 1), (0.25, 1, 1.25)
    laws = (mixture((w, law("Normal", m, 1)), (1 - w, law("Normal", 100, s))) for w, m, s in sides)
    found = measured(name, order, *(switched(*each) for each in sides), digits=10)
    with mp.workdps(18):
        assert_encloses(found, oracle.divergence(name, *laws, order), 10)


def information(joint):
    """Of a mapping from (x, y) to a weight."""
    total, margins = sum(joint.values()), (Counter(), Counter())
    for pair, weight in joint.items():
        for margin, value in zip(margins, pair, strict=True):
            margin[value] += weight
    ratios = ((w / total, w * total / (margins[0][x] * margins[1][y])) for (x, y), w in joint.items())
    return mp.fsum(mp.mpmathify(share) * mp.log(mp.mpmathify(ratio)) for share, ratio in ratios)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("x", "y", "given"), [("A", "C", ""), ("A", "C", "B"), ("AB", "C", ""), ("B", "B", "")]
)
def test_mutual_information_of_finite_nodes(seed, x, y, given):
    network, worlds = drawn(seed)
    worlds = [({key[0]: state for key, state in world}, weight) for world, weight in worlds.items()]
    evidence, joint = {name: worlds[0][0][name] for name in given}, Counter()
    for world, weight in worlds:
        if evidence.items() <= world.items():
            joint[tuple(map(world.get, x)), tuple(map(world.get, y))] += weight
    found = network.mutual_information(list(x), y, evidence)
    assert found.guarantee == "exact"
    assert_encloses(found, information(joint))


def test_mutual_information_however_small_and_with_symbols():
    rows = ["Categorical([1/2 + d, 1/2 - d])", "Categorical([1/2 - d, 1/2 + d])"]
    nodes = {"X": {"states": 2, "cpd": [0.5, 0.5]}, "Y": {"states": 2, "parents": ["X"], "cpd": rows}}
    channel = sc.Model.from_dict({"parameters": {"d": "1e-200"}, "nodes": nodes})
    assert_encloses(channel.mutual_information("X", "Y"), mp.mpf("2e-400"))
    assert channel.with_parameters(d=0).mutual_information("X", "Y").value == 0
    assert channel.with_parameters(d=0.5).mutual_information("X", "Y", unit="bits").text.startswith("1.000")
    formula = channel.with_parameters(d=None).mutual_information("X", "Y").expr
    assert float(formula.subs("d", 0.25)) == pytest.approx(0.75 * math.log(1.5) + 0.25 * math.log(0.5))


def test_mutual_information_of_gaussians():
    noises = {name: {"cpd": "Normal(1, 1)"} for name in "XY"}
    sums = model(**noises, Z={"parents": ["X", "Y"], "cpd": "Normal(X + 2*Y, 1)"})
    assert sums.mutual_information("X", "Y").value == 0
    assert_encloses(sums.mutual_information("X", "Z"), mp.log(mp.mpf(6) / 5) / 2)
    assert_encloses(sums.mutual_information(["X", "Y"], "Z"), mp.log(6) / 2)
    assert_encloses(sums.mutual_information("X", "Y", {"Z": 0.3}), mp.log(mp.mpf(10) / 6) / 2)
    assert sums.mutual_information("X", "X").value == math.inf


@pytest.mark.parametrize(
    "rows",
    [
        [("Normal", 0, 1), ("Normal", 1, 2)],
        [("Poisson", 2), ("Poisson", 5)],
        [("Gamma", 2, 1), ("Pareto", 1, 3)],
    ],
)
def test_what_a_reading_tells_of_a_fair_coin_is_the_jensen_shannon_divergence(rows):
    texts = [f"{family}({', '.join(map(str, args))})" for family, *args in rows]
    coin = model(S={"states": 2, "cpd": [0.5, 0.5]}, Y={"parents": ["S"], "cpd": texts})
    truth = oracle.divergence("jensen_shannon", *(law(*each) for each in rows))
    assert_encloses(coin.mutual_information("S", "Y", certify=True), truth)


@pytest.mark.slow
def test_mutual_information_through_a_softmax():
    nodes = {"X": {"cpd": "Normal(0, 1)"}, "S": {"states": 2, "parents": ["X"], "cpd": "Softmax([0, 2*X])"}}
    twins = model(**nodes, T=nodes["S"])

    def mean(f):
        return mp.quad(lambda x: mp.npdf(x) * f(1 / (1 + mp.exp(-2 * x))), [-15, -4, 0, 4, 15])

    assert_encloses(twins.mutual_information("X", "S"), mp.log(2) + 2 * mean(lambda s: s * mp.log(s)))
    same, found = mean(lambda s: s * s), twins.mutual_information("S", "T")
    truth = information({(a, b): same if a == b else 0.5 - same for a in (0, 1) for b in (0, 1)})
    assert found.guarantee == "estimated" and found.digits >= 4
    assert abs(found.value / truth - 1) < 10.0**-found.digits


def test_mutual_information_names_what_is_wrong():
    umbrella, sure = sc.load("umbrella"), {"states": 2, "cpd": [1, 0]}
    with pytest.raises(sc.Error, match="unroll"):
        umbrella.mutual_information("Rain", "Umbrella")
    with pytest.raises(sc.Error, match=r"Rain\[0\]"):
        umbrella.unroll(1).mutual_information("Rain[O]", "Umbrella[0]")
    with pytest.raises(sc.Error, match="impossible"):
        model(A=sure, B=sure, C=sure).mutual_information("A", "B", {"C": 1})
    with pytest.raises(sc.LimitError, match="nor linear-Gaussian"):
        model(X={"cpd": "Gamma(2, 1)"}, Y={"parents": ["X"], "cpd": "Poisson(X)"}).mutual_information(
            "X", "Y"
        )
