import pickle
import random
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.oracles import unified as oracle
from tests.oracles.unified import mp, number

HALVES = [mp.mpf(0.5)] * 2
PAPER_4 = {"X": ([1, 2], [], lambda: HALVES), "Y": (None, ["X"], lambda x: lambda y: mp.npdf(y, 4 * x - 6))}


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def agrees(found, right, digits=30):
    return abs(mp.mpf(found) - right) <= abs(right) * mp.mpf(10) ** -digits


def random_network(seed, zeros=True):
    """A finite network with uneven states, and the same for the oracle."""
    draw, layout, nodes = random.Random(seed), {}, {}
    for name in "ABCD":
        states = draw.sample([0, 1, 2, 2.5, 4], draw.choice([2, 2, 3]))
        parents = draw.sample(list(nodes), min(len(nodes), draw.randint(0, 2)))
        rows = {}
        for key in product(*(nodes[parent][0] for parent in parents)):
            weights = [draw.randint(1 - zeros, 3) for _ in states]
            weights[0] += not any(weights)
            rows[key] = [Fraction(weight, sum(weights)) for weight in weights]
        layout[name] = {"states": states, "parents": parents, "cpd": list(rows.values())}
        nodes[name] = (
            states,
            parents,
            lambda *key, rows=rows: [mp.mpf(p.numerator) / p.denominator for p in rows[key]],
        )
    return model(**layout), nodes


@pytest.mark.parametrize(
    "seed", [0, 1, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 4, 5, 6, 7))]
)
def test_a_finite_network_agrees_with_enumeration(seed):
    original, nodes = random_network(seed)
    width = [0.2, 0.7, 3, {"A": 0.3, "B": 0.5, "C": 0.25, "D": 1}][seed % 4]
    u = sc.unify(original, width=width)
    found = u.kl()
    assert (found.guarantee, found.digits) == ("enclosed", 30)
    assert agrees(found.value, oracle.divergence(nodes, width))
    assert agrees(sc.kl(original, u.model).value, oracle.divergence(nodes, width))
    for state in nodes["D"][0]:
        evidence = {"D": state}
        if not oracle.posterior(nodes, "A", evidence)[1]:
            with pytest.raises(sc.DataError, match="impossible"):
                u.posterior_error("A", evidence)
            continue
        for name in "AC":
            error, right = (
                u.posterior_error(name, evidence),
                oracle.posterior_error(nodes, name, evidence, width),
            )
            assert agrees(error.value, right) or max(error.value, right) < 1e-140
            assert all(map(agrees, error.unified, oracle.posterior(nodes, name, evidence, width)[0]))


def test_the_error_that_a_small_divergence_hides_is_stated():
    original = sc.load("paper-4")
    width = sc.unify(original, "Y").widest(1e-12)
    u = sc.unify(original, width=width)
    error = u.posterior_error("X", {"Y": -5})
    assert error.guarantee == "enclosed"
    assert agrees(error.value, oracle.posterior_error(PAPER_4, "X", {"Y": -5}, float(width)))
    assert "P(X = 2) is 44.2% too high" in str(error)
    assert u.model.query("X", {"Y": -5})["X"].probabilities[1] == pytest.approx(
        float(error.unified[1]), rel=1e-12
    )
    assert pickle.loads(pickle.dumps(error)) == error


def test_the_papers_own_width_needs_no_subtraction():
    error = sc.unify(sc.load("paper-4"), width=0.001).posterior_error("X", {"Y": -5})
    # To first order the leak swaps the two likelihoods, whose ratio is e^20.
    assert agrees(error.value, mp.exp(-500_000) * mp.tanh(10))
    assert agrees(sc.unify(sc.load("paper-1"), width=0.001).kl().value, 8 * mp.exp(-4_000_000) / 21)


def test_errors_of_zero():
    u = sc.unify(sc.load("paper-4"), width=0.3)
    for error in (
        u.posterior_error("X"),
        u.posterior_error("X", {"X": 1}),
        u.posterior_error("X", {"Y": None}),
    ):
        assert (error.value, error.guarantee) == (0, "exact")
    symmetric = u.posterior_error("X", {"Y": 0})
    assert (symmetric.guarantee, symmetric.value < 1e-300) == ("bounded", True)
    plain = sc.unify(sc.load("volatility"))
    assert (plain.kl(steps=3).value, plain.posterior_bound(steps=3).value, plain.widest(1, steps=3)) == (
        0,
        0,
        sp.oo,
    )
    assert plain.model == sc.load("volatility")


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_for_all_evidence_and_widest_meets_it(seed):
    original, nodes = random_network(100 + seed, zeros=seed % 2)
    least = 0.02 if seed % 2 else 0
    width = sc.unify(original).widest(max_error=1e-3, min_probability=least)
    bound = sc.unify(original, width=width).posterior_bound(least)
    assert bound.value <= 1e-3 < sc.unify(original, width=width * 1.001).posterior_bound(least).value
    own, other = (list(oracle.joint(nodes, {}, each)) for each in (None, float(width)))
    worst = 0
    for given in product(*([None, *nodes[name][0]] for name in nodes)):
        fits = [all(g in (None, v) for g, v in zip(given, values.values(), strict=True)) for values, _ in own]
        p, q = ([each for (_, each), fit in zip(joint, fits, strict=True) if fit] for joint in (own, other))
        if (mass := mp.fsum(p)) >= least:
            pairs = [(a / mass, b / mp.fsum(q)) for a, b in zip(p, q, strict=True)]
            worst = max(worst, mp.fsum(abs(a - b) for a, b in pairs) / 2)
            assert all(abs(b / a - 1) <= bound.relative for a, b in pairs if a * mass >= least)
    assert 1e-7 < worst <= bound.value


def test_the_bound_counts_a_density_as_high_as_its_peak():
    """The evidence has density 0.4 in the model, and the narrow row leaks 1,000 times as much to it."""
    original = model(
        X={"states": 2, "cpd": [1 - 1e-9, 1e-9]},
        Y={"parents": ["X"], "cpd": ["Normal(0, 1)", "Normal(0, 0.001)"]},
    )
    u = sc.unify(original, width=0.2)
    assert u.posterior_bound(0.3, observed="X").value < u.posterior_error("X", {"Y": 0}).value
    assert u.posterior_error("X", {"Y": 0}).value <= u.posterior_bound(0.3).value


def test_a_density_without_a_peak_has_no_bound_unless_it_is_hidden():
    u = sc.unify(model(X={"states": 2, "cpd": [0.3, 0.7]}, Y={"parents": ["X"], "cpd": "Gamma(0.5 + X, 1)"}))
    with pytest.raises(sc.ModelError, match="density of 'Y'"):
        u.posterior_bound(0.1)
    assert u.posterior_bound(0.1, observed="X").value < 1e-29


def test_the_bound_allows_for_gaps_in_a_series_of_low_densities():
    chain = {"states": 2, "parents": ["S[t-1]"], "initial": [1, 0], "cpd": [[1, 0], [0, 1]]}
    u = sc.unify(model(S=chain, Y={"parents": ["S"], "cpd": "Normal(500*S, 100)"}), width=0.15)
    error = u.posterior_error("S", {"Y": [None, None, 300]})
    assert error.value <= u.posterior_bound(4e-5, observed="Y", steps=3).value < 1e-3


def test_widest_mends_the_example():
    original = sc.load("paper-4")
    width = sc.unify(original).widest(max_error=1e-3, min_probability=1e-12)
    assert abs(sc.unify(original, width=width).posterior_error("X", {"Y": -5}).relative[1]) < 1e-3
    width = sc.unify(original).widest(1e-12)
    assert 1e-13 < sc.unify(original, width=width).kl().value <= 1e-12


def umbrella(steps):
    stay, seen = number(0.7), [[number(0.9), number(0.1)], [number(0.2), number(0.8)]]
    nodes = {"Rain[-1]": ([0, 1], [], lambda: HALVES)}
    for t in range(steps):
        nodes[f"Rain[{t}]"] = (
            [0, 1],
            [f"Rain[{t - 1}]"],
            lambda r: [1 - stay, stay] if r else [stay, 1 - stay],
        )
        nodes[f"Umbrella[{t}]"] = [0, 1], [f"Rain[{t}]"], seen.__getitem__
    return nodes


def test_a_dynamic_network_agrees_with_enumeration():
    u, nodes = sc.unify(sc.load("umbrella"), width=0.4), umbrella(3)
    assert agrees(u.kl(steps=3).value, oracle.divergence(nodes, 0.4))
    series, evidence = {"Umbrella": ["yes", None, "no"]}, {"Umbrella[0]": 0, "Umbrella[2]": 1}
    errors = [oracle.posterior_error(nodes, f"Rain[{t}]", evidence, 0.4) for t in range(3)]
    assert agrees(u.posterior_error("Rain", series).value, max(errors))
    assert agrees(u.posterior_error("Rain[1]", {"Umbrella[0]": "yes", "Umbrella[2]": "no"}).value, errors[1])
    assert max(errors) <= u.posterior_bound(steps=3).value
    right = [oracle.posterior(nodes, f"Rain[{t}]", evidence, 0.4)[0] for t in range(3)]
    assert np.allclose(u.model.smooth(series)["Rain"].probabilities, np.array(right, float), rtol=1e-13)
    assert u.model.dynamic and u.model.parameters == {"stay": 0.7}


def test_a_stationary_start_is_unified_as_unrolling_would():
    chain = {"states": 2, "parents": ["S[t-1]"], "initial": "stationary", "cpd": [["a", "1 - a"], [0.4, 0.6]]}
    original = model({"a": 0.9}, S=chain, Y={"parents": ["S"], "cpd": "Poisson(1 + 5*S)"})
    u, flat = sc.unify(original, width=0.5), sc.unify(original.unroll(2), width=0.5)
    assert u.kl(steps=2).text == flat.kl().text
    assert u.model.loglik({"Y": [3, 0]}) == pytest.approx(
        flat.model.loglik({"Y[0]": [3], "Y[1]": [0]}), rel=1e-13
    )


def test_a_large_table_is_rounded_without_losing_its_divergence(tmp_path):
    rows = np.random.default_rng(0).dirichlet(np.ones(5), 4).round(3)
    rows[:, 0] += 1 - rows.sum(axis=1)
    original = model(
        {"p": 0.1},
        A={"states": 4, "cpd": ["p", "0.5 - p", 0.5, 0]},
        B={"states": 5, "parents": ["A"], "cpd": rows.round(3)},
    )
    u = sc.unify(original)
    assert sc.kl(original, u.model).text == u.kl().text
    u.model.save(tmp_path / "unified.toml")
    assert sc.load(tmp_path / "unified.toml").nodes == ("A", "B")


def test_a_symbolic_width_becomes_a_parameter():
    unified = sc.unify(sc.load("paper-4"), width="w").model.with_parameters(w=0.5)
    right = oracle.posterior(PAPER_4, "X", {"Y": 1}, 0.5)[0]
    assert np.allclose(unified.query("X", {"Y": 1})["X"].probabilities, np.array(right, float), rtol=1e-13)


def test_inputs_are_given():
    original = model(
        U={"input": True},
        X={"states": 2, "parents": ["U"], "cpd": "Softmax([0, U])"},
        Y={"states": 2, "parents": ["X"], "cpd": [[0.9, 0.1], [0.3, 0.7]]},
    )
    tables = [[number(0.9), number(0.1)], [number(0.3), number(0.7)]]
    nodes = {
        "X": ([0, 1], [], lambda: [1 / (1 + mp.e**2), 1 / (1 + mp.e**-2)]),
        "Y": ([0, 1], ["X"], tables.__getitem__),
    }
    u = sc.unify(original, width=0.4)
    assert agrees(u.kl(inputs={"U": 2}).value, oracle.divergence(nodes, 0.4))
    assert agrees(
        u.posterior_error("X", {"U": 2, "Y": 1}).value, oracle.posterior_error(nodes, "X", {"Y": 1}, 0.4)
    )
    for ask in (u.kl, lambda: u.posterior_error("X")):
        with pytest.raises(sc.DataError, match="'U'"):
            ask()


def integral(f, *edges):
    with mp.workdps(90):
        return mp.quad(f, edges, method="gauss-legendre", maxdegree=4)


def holds_its_digits(found, right, at_least):
    return (
        found.guarantee == "estimated"
        and found.digits >= at_least
        and agrees(found.value, right, found.digits)
    )


SOFTMAX = {
    "Y": (None, [], lambda: mp.npdf),
    "X": (
        [0, 1, 3],
        ["Y"],
        lambda y: [e / (1 + mp.exp(y) + mp.exp(2 * y - 1)) for e in (1, mp.exp(y), mp.exp(2 * y - 1))],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("width", [0.5, 0.1])
def test_a_hidden_continuous_parent_agrees_with_quadrature(width):
    original = model(
        Y={"cpd": "Normal(0, 1)"},
        X={"states": [0, 1, 3], "parents": ["Y"], "cpd": "Softmax([0, Y, 2*Y - 1])"},
    )
    u, edges = sc.unify(original, width=width), mp.linspace(-12, 12, 7)

    def term(y):
        pairs = zip(*(oracle.joint(SOFTMAX, {"Y": y}, each) for each in (None, width)), strict=True)
        return mp.fsum(p * mp.log(p / q) for (_, p), (_, q) in pairs)

    right = integral(term, *edges)
    assert holds_its_digits(u.kl(), right, 5)

    def density(y, width):
        return mp.npdf(y) * oracle.conditional(SOFTMAX, "X", {"Y": y, "X": 0}, width)

    own, other = (integral(lambda y, w=w: density(y, w), *edges) for w in (None, width))

    def apart(y):
        return (density(y, width) / other - density(y, None) / own) / (other / own - 1)

    crossing = mp.findroot(apart, (-1, 2), solver="anderson", tol=1e-40)
    right = abs(integral(apart, -12, -8, -4, crossing) * (other / own - 1))
    assert holds_its_digits(u.posterior_error("Y", {"X": 0}), right, 5)


@pytest.mark.parametrize("width", [0.4, 0.1])
def test_a_hidden_gaussian_between_two_leaks(width):
    original = model(
        S={"states": 2, "cpd": [0.8, 0.2]},
        X={"parents": ["S"], "cpd": "Normal(3*S, 0.6)"},
        Y={"parents": ["X"], "cpd": "Normal(X, 0.8)"},
    )
    nodes = {
        "S": ([0, 1], [], lambda: [number(0.8), number(0.2)]),
        "Y": (None, ["S"], lambda s: lambda y: mp.npdf(y, 3 * s)),
    }
    error = sc.unify(original, width=width).posterior_error("S", {"Y": 4})
    assert holds_its_digits(error, oracle.posterior_error(nodes, "S", {"Y": 4}, width), 8)


@pytest.mark.slow
def test_the_posterior_of_a_density_or_a_count():
    leak = 1 / (1 + mp.exp(50))
    error = sc.unify(sc.load("paper-4"), width=0.1).posterior_error("Y", {"X": 1})
    assert holds_its_digits(error, leak * mp.erf(mp.sqrt(2)), 6)
    counts = model(X={"states": 2, "cpd": [0.5, 0.5]}, N={"parents": ["X"], "cpd": "Poisson(2 + 3*X)"})
    apart = mp.fsum(abs(mp.exp(-2) * 2**k - mp.exp(-5) * 5**k) / mp.factorial(k) for k in range(99)) / 2
    assert holds_its_digits(sc.unify(counts, width=0.1).posterior_error("N", {"X": 0}), leak * apart, 6)


@pytest.mark.slow
def test_the_posterior_of_a_vector():
    original = model(
        S={"states": 2, "cpd": [0.5, 0.5]}, Y={"size": 2, "parents": ["S"], "cpd": "Normal([3*S, 4*S], 2)"}
    )
    error = sc.unify(original, width=0.1).posterior_error("Y", {"S": 0})
    assert holds_its_digits(error, mp.erf(1.25 / mp.sqrt(2)) / (1 + mp.exp(50)), 2)


def test_a_point_mass_that_is_missed_has_no_density():
    original = model(
        S={"states": 2, "cpd": [0.5, 0.5]}, Y={"parents": ["S"], "cpd": ["Normal(0, 0)", "Normal(1, 1)"]}
    )
    u = sc.unify(original, width=0.5)
    assert agrees(u.posterior_error("S", {"Y": 1}).value, 1 / (1 + mp.exp(2)))
    with pytest.raises(sc.ModelError, match="without noise"):
        u.posterior_error("S", {"Y": 0})


def test_two_continuous_parents_leave_proved_bounds():
    normal = {"cpd": "Normal(0, 1)"}
    original = model(A=normal, B=normal, X={"states": 2, "parents": ["A", "B"], "cpd": "Softmax([0, A + B])"})
    one = model(A={"cpd": "Normal(0, sqrt(2))"}, X={"states": 2, "parents": ["A"], "cpd": "Softmax([0, A])"})
    found = sc.unify(original, width=0.5).kl()
    assert (found.value, found.guarantee) == (None, "bounded")
    assert found.lower <= sc.unify(one, width=0.5).kl().value <= found.upper


@pytest.mark.parametrize(
    ("name", "ask", "message"),
    [
        ("umbrella", lambda u: u.kl(), "Give `steps`"),
        ("umbrella", lambda u: u.kl(steps=0), "1 or more"),
        ("umbrella", lambda u: u.posterior_error("Rian"), "Did you mean 'Rain'"),
        ("umbrella", lambda u: u.posterior_error("Umbrella[-1]"), "no step -1"),
        ("paper-4", lambda u: u.kl(steps=2), "static"),
        ("paper-4", lambda u: u.kl(inputs={"Y": 1}), "not an input"),
        ("paper-4", lambda u: u.posterior_error("X", {"Y": [1, 2]}), "several cases"),
        ("paper-4", lambda u: u.posterior_error("Y", {"X": 3}), "state"),
        ("paper-4", lambda u: u.posterior_bound(), "Give `min_probability`"),
        ("paper-4", lambda u: u.posterior_bound(-1), "positive"),
        ("paper-4", lambda u: u.widest(), "max_error"),
        ("paper-4", lambda u: u.widest(1e-3, min_probability=0.1), "max_error"),
        ("paper-2", lambda u: u.posterior_bound(2), "at most 1"),
        ("paper-2", lambda u: sc.unify(u.original, width={"U": 1}), "'V' has none"),
    ],
)
def test_bad_input_is_named(name, ask, message):
    with pytest.raises(sc.Error, match=message):
        ask(sc.unify(sc.load(name)))


@pytest.mark.slow
def test_each_step_of_the_bound_is_proved():
    proof = sc.unify(sc.load("paper-2")).posterior_bound().proof
    assert proof.verdict == "proved"
    split = proof.lemmas["the unified joint is a mixture of the model and a distribution R"]
    weaker = [each for each in split.assumptions if "<=" not in each]
    assert sc.prove(split.claim, weaker, seconds=1).verdict != "proved"


HALF = {"states": 2, "cpd": [0.5, 0.5]}
WEIGHT = mp.exp(-25 / mp.mpf(8))  # of the next bump, at the width 0.4


@pytest.mark.parametrize(
    ("row", "value"),
    [
        ("Normal([0, 0], [0.0001, 10000])", [0, None]),
        ("MultivariateNormal([0, 0], [[1e8, 0.9], [0.9, 1e-8]])", [None, 0]),
        ("MultivariateT([0, 0], [[1e-8, 0], [0, 1e8]], 3)", [0, None]),
        ("MultivariateT([0, 0], [[1e-4, 0], [0, 1e-4]], 0.5)", [0, 0]),
        ("Dirichlet([1e6, 3e6])", [0.25, 0.75]),
    ],
)
def test_the_bound_covers_any_elements_of_a_vector(row, value):
    usual = "Dirichlet([1, 1])" if "Dirichlet" in row else "Normal([0, 0], [1, 1])"
    original = model(
        S={"states": 2, "cpd": [1 - 1e-9, 1e-9]}, Y={"size": 2, "parents": ["S"], "cpd": [usual, row]}
    )
    u, least = sc.unify(original, width=0.2), np.exp(float(original.query("S", {"Y": value}).loglik))
    error = u.posterior_error("S", {"Y": value}).value
    assert error <= u.posterior_bound(0.999 * least).value < 5 * error


@pytest.mark.parametrize(
    ("rows", "value", "ratio"),
    [
        (["Gamma(3, 2)", "Exponential(1)"], 0, 0),
        (["Beta(2, 3)", "Beta(1, 1)"], 1, 0),
        (["Multinomial(3, [0.5, 0.5, 0])", "Multinomial(3, [0.5, 0.25, 0.25])"], [1, 1, 1], 0),
        (["Dirichlet([2, 2, 2])", "Dirichlet([1, 1, 1])"], [0, 0.5, 0.5], 0),
        (["Dirichlet([2, 2, 2])", "Dirichlet([1, 1, 1])"], [1 / 3] * 3, mp.mpf(60) / 27),
        (["Poisson(1001000)", "Poisson(1e6)"], 10**6, number(1.001) ** 10**6 / mp.e**1000),
        (["Gamma(1000001, 1)", "Gamma(1e6, 1)"], 1001000, number(1.001)),
        (["Dirichlet([1000001, 3e6])", "Dirichlet([1e6, 3e6])"], [0.251, 0.749], number(1.004)),
    ],
)
def test_evidence_at_a_supports_edge_or_with_huge_numbers(rows, value, ratio):
    u = sc.unify(model(S=HALF, Y={"parents": ["S"], "cpd": rows}), width=0.4)
    error = u.posterior_error("S", {"Y": value})
    assert agrees(error.value, abs(1 - ratio) / (1 + mp.mpf(ratio)) * WEIGHT / (1 + WEIGHT), 14)


@pytest.mark.slow
def test_a_row_without_a_known_divergence_is_bounded_by_its_leak():
    u = sc.unify(model(S=HALF, Y={"parents": ["S"], "cpd": "Dirichlet([2 + S, 3, 2])"}), width=0.2)
    found = u.kl()
    assert found.lower <= found.upper <= mp.exp(-12.5)


def leaked(p):
    """KL at the width 0.4, for a row of two states."""
    q = (p + float(WEIGHT) * (1 - p)) / (1 + float(WEIGHT))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))


def test_the_step_number_needs_no_value():
    u = sc.unify(model(Z={"states": 2, "cpd": "Softmax([0, t])"}), width=0.4)
    assert float(u.kl(steps=3)) == pytest.approx(leaked(1 / (1 + np.exp(-np.arange(3)))).sum(), rel=1e-12)
    assert agrees(u.posterior_error("Z[2]").value, mp.tanh(1) * WEIGHT / (1 + WEIGHT))
    hidden = model(
        Z=HALF, X={"parents": ["Z"], "cpd": "Normal(Z*t, 0.6)"}, Y={"parents": ["X"], "cpd": "Normal(X, 0.8)"}
    )
    error = sc.unify(hidden, width=0.4).posterior_error("Z[2]", {"Y": [0, 1, 2]})
    assert holds_its_digits(error, mp.tanh(1) * WEIGHT / (1 + WEIGHT), 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bump", "height"),
    [
        ("exp(-(X - 1.3)^2*10^4)", lambda x: np.exp(-((x - 1.3) ** 2) * 1e4)),
        ("Piecewise((1, Abs(X - 1.3) < 0.01), (0, True))", lambda x: abs(x - 1.3) < 0.01),
    ],
    ids=["spike", "window"],
)
def test_a_narrow_feature_of_a_hidden_parent_is_not_missed(bump, height):
    child = {"states": 2, "parents": ["X"], "cpd": f"Softmax([0, 1 + 5*{bump}])"}
    u = sc.unify(model(X={"cpd": "Normal(0, 1)"}, Z=child), width=0.4)
    x = np.arange(-900_000, 900_000) / 1e5 + 5e-6
    mass, p = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi) / 1e5, 1 / (1 + np.exp(-1 - 5 * height(x)))
    q = p + float(WEIGHT) * (1 - p)
    assert float(u.kl()) == pytest.approx(mass @ leaked(p), rel=1e-7)
    right = mass @ abs(p / (mass @ p) - q / (mass @ q)) / 2
    assert float(u.posterior_error("X", {"Z": 1})) == pytest.approx(right, rel=1e-6)
