import pickle
from decimal import Decimal
from itertools import product

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import mpf

import symbcpd as sc
from tests.oracles.divergences import agrees, by_quadrature, normal, table_leak

NARROW = "sqrt(0.001)"


def family(rows, states=None, **node):
    """A node Y with one row for each state of a parent X."""
    parent = {"states": states or list(range(1, len(rows) + 1)), "cpd": [f"1/{len(rows)}"] * len(rows)}
    return sc.Model.from_dict({"nodes": {"X": parent, "Y": {"parents": ["X"], "cpd": rows, **node}}})


def table(entries, coordinates):
    """A finite node Y whose parents A, B, … and own states lie at `coordinates`."""
    names = "ABCDEFGHIJKLMNOP"[: len(coordinates) - 1]
    nodes = {
        n: {"states": c, "cpd": [f"1/{len(c)}"] * len(c)} for n, c in zip(names, coordinates, strict=False)
    }
    rows = np.reshape(entries, (-1, len(coordinates[-1]))).tolist()
    nodes["Y"] = {"states": coordinates[-1], "parents": list(names), "cpd": rows if names else rows[0]}
    return sc.Model.from_dict({"nodes": nodes})


PUBLISHED = [
    ("paper-1", "X", "0.001", {}, "4.50046807144529290982768693820e-1737179", "8*exp(-4000000)/21"),
    ("paper-1", "X", "0.5", {}, "4.28344999955204782919516371934e-8", None),
    ("paper-1", "X", "1", {}, "5.13180034730274879662726555933e-3", None),
    ("paper-2", "V", "0.1", {"U": 1}, "2.97606078081666877036660862773e-45", "2*exp(-100)/25"),
    ("paper-2", "V", "0.1", {"U": 2}, "3.54292950097222472662674148572e-45", "2*exp(-100)/21"),
    (
        "paper-3",
        "X",
        "0.001",
        {"Y": 1},
        "3.97599954914667194350329474807e-27794847",
        "2*sinh(1)**2*exp(-64000000)",
    ),
    ("paper-4", "Y", NARROW, {"X": 1}, "2.25527633426104365311435637441e-428", "exp(-1000)*(exp(16) - 1)/2"),
    (
        "paper-5",
        "Z",
        NARROW,
        {"U": 2, "Y": 0.3},
        "2.25527633426104365311435637441e-428",
        "exp(-1000)*(exp(16) - 1)/2",
    ),
    ("paper-4", "Y", "0.25", {"X": 1}, "1.38489764887562158203280892999e-4", None),
    ("paper-4", "Y", "0.5", {"X": 2}, "1.08943126732214105381515537897e-1", None),
    (
        "paper-5",
        "Z_nonlinear",
        NARROW,
        {"U": 1, "Y": 2},
        "6.58110613517621931197029067639e-437",
        "exp(-1000)*(exp(Rational(16, 625)) - 1)/2",
    ),
    (
        ["Normal(-15, 1)", "Normal(15, 1)"],
        "Y",
        NARROW,
        {"X": 1},
        "3.20208824150074215097896145275e-219",
        None,
    ),
    (
        ["Normal(-2, 1)", "Normal(2, 0.5)"],
        "Y",
        NARROW,
        {"X": 2},
        "6.98247273967257929021999125699e-257",
        None,
    ),
    (None, "Y", "0.001", {}, "1.08690977949155899055911317736e-868589", "exp(-2000000)"),
]


@pytest.mark.parametrize("options", [{}, {"certify": True}, {"method": "mpmath"}], ids=str)
@pytest.mark.parametrize(("model", "node", "width", "at", "value", "leading"), PUBLISHED)
def test_the_papers_examples(model, node, width, at, value, leading, options):
    model = sc.load(model) if isinstance(model, str) else family(model) if model else table([0, 1], [[1, 3]])
    found = sc.unify(model, node, width=width).kl(at, **options)
    assert Decimal(found.text) == Decimal(value)
    if leading is None:
        assert found.leading is None
    else:
        assert abs(sp.N(found.leading / sp.sympify(leading), 40) - 1) < 1e-35
    if options.get("certify"):
        assert agrees(found.lower, value, 29)
        assert agrees(found.upper, value, 29)
        assert found.lower <= found.value <= found.upper


counts = st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any)


@settings(max_examples=40)
@given(
    rows=st.lists(counts, min_size=6, max_size=6),
    width=st.sampled_from(["0.1", "0.2", "0.7", "30"]),
    row=st.tuples(st.integers(0, 1), st.integers(0, 2)),
)
def test_a_table_equals_the_sum_over_all_its_bumps(rows, width, row):
    entries = np.array([[sp.Rational(n, sum(line)) for n in line] for line in rows]).reshape(2, 3, 3)
    coordinates = [[0, 1], [2, 0, 1], [0, 1, 3]]
    u = sc.unify(table(entries, coordinates), "Y", width=width)
    divergence, error = table_leak(entries, coordinates, width, row)
    found = u.kl({"A": coordinates[0][row[0]], "B": coordinates[1][row[1]]}, digits=25)
    assert agrees(found.value, divergence, 25)
    assert agrees(u.error, error, 25)


def test_neighbours_whose_first_order_terms_cancel():
    # The middle row is the mean of its neighbours, so only the node's own, farther, states leak into it.
    model = table([[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], [[0, 1, 2], [0, 3]])
    found = sc.unify(model, "Y", width="0.001").kl({"A": 1})
    assert found.leading == sp.Rational(9, 8) * sp.exp(-9_000_000)
    assert agrees(found.value, sp.N(found.leading, 40), 30)
    assert found.expr is not None


@pytest.mark.parametrize(
    ("model", "at"),
    [
        (table([0.5, 0.5], [[1, 3]]), {}),
        (table([[0.5, 0.5]] * 3, [[0, 1, 2], [0, 1]]), {"A": 0}),
        (family(["Gamma(1, 0.5)", "Exponential(2)"]), {"X": 1}),
        (family(["Normal(0, 1)"] * 6), {"X": 3}),
    ],
)
def test_a_leak_in_proportion_is_exactly_zero(model, at):
    found = sc.unify(model, "Y").kl(at)
    assert (found.value, found.guarantee) == (0, "exact")
    assert found.reason


def test_a_node_without_bumps_is_its_cpd():
    u = sc.unify(sc.load("eight-cases"), "Probe")
    assert u.kl({"Heat": 20}).value == 0
    assert u.error == 0


def laplace(x):
    return mpmath.exp(-abs(x - 1)) / 2


MIXED = [
    (
        ["Normal(0, 1)", "Laplace(1, 1)"],
        [normal(0, 1), laplace],
        [-mpmath.inf, -30, -12, -5, 1, 5, 12, 30, mpmath.inf],
    ),
    (
        ["Laplace(1, 1)", "Normal(0, 1)"],
        [laplace, normal(0, 1)],
        [-mpmath.inf, -12, -5, 1, 5, 12, mpmath.inf],
    ),
    (
        ["Uniform(0, 1)", "Exponential(1)"],
        [lambda x: mpf(x < 1), lambda x: mpmath.exp(-x)],
        [0, 1, 10, mpmath.inf],
    ),
]


@pytest.mark.parametrize(("rows", "densities", "cuts"), MIXED)
def test_rows_of_different_families_and_supports(rows, densities, cuts):
    own, other = densities
    with mpmath.workdps(40):
        weight = mpmath.exp(-mpf(25) / 2)
        truth = by_quadrature(own, lambda x: (own(x) + weight * other(x)) / (1 + weight), cuts)
    assert agrees(sc.unify(family(rows), "Y", width="0.2").kl({"X": 1}, digits=15).value, truth, 15)


@pytest.mark.parametrize(
    ("rows", "leading"),
    [
        (["Poisson(2)", "Poisson(3)"], (sp.exp(sp.S.Half) - 1) / 2 * sp.exp(-(10**6))),
        (["Exponential(1)", "Exponential(2)"], sp.exp(-(10**6)) / 6),
        (["Uniform(0, 1)", "Uniform(0, 4)"], 3 * sp.exp(-500_000) / 4),
        (["Binomial(2, 0.5)", "Binomial(3, 0.5)"], sp.exp(-500_000) / 8),
        (["Normal(0, 0)", "Normal(0, 1)"], sp.exp(-500_000)),
    ],
)
def test_a_narrow_leak_is_its_first_order_term(rows, leading):
    found = sc.unify(family(rows), "Y", width="0.001").kl({"X": 1})
    assert agrees(found.value, sp.N(leading, 40), 30)
    assert abs(sp.N(found.leading / leading, 40) - 1) < 1e-35


def test_a_heavier_tail_leaks_at_a_fractional_order():
    # Far out p is c/x^4 and the other row is 1/(πx^2), which takes over at x of order weight^(-1/2).
    found = sc.unify(family(["StudentT(3)", "Cauchy(0, 1)"]), "Y", width="0.001").kl({"X": 1}, digits=20)
    with mpmath.workdps(40):
        c, weight = 6 * mpmath.sqrt(3) / mpmath.pi, mpmath.exp(-500_000)
        assert agrees(found.value, 2 * c * (weight / (mpmath.pi * c)) ** 1.5 * mpmath.pi / 3, 20)


def test_far_rows_are_left_out_only_when_they_cannot_matter():
    # The last row is twice as far as the middle one, but the middle one is all but equal to the first.
    rows = ["Normal(0, 1)", "Normal(1e-100, 1)", "Normal(1, 1)", *["Normal(0, 1)"] * 5]
    found = sc.unify(family(rows), "Y", width="0.1").kl({"X": 1}, digits=20)
    assert agrees(found.value, sp.N(sp.exp(-400) * (sp.E - 1) / 2, 30), 20)


def test_vectors_that_differ_along_one_line_are_scalars():
    model = family(["Normal([0, 0, 0], 2)", "Normal([2, 4, 4], 2)"], size=3)
    for width in ("0.5", "0.001"):
        scalar = sc.unify(family(["Normal(0, 1)", "Normal(3, 1)"]), "Y", width=width).kl({"X": 1})
        assert sc.unify(model, "Y", width=width).kl({"X": 1}).text == scalar.text


@pytest.mark.parametrize(
    ("size", "sd", "width"), [(2, 2, "1/12"), (5, 3, "1/12"), (2, 0.5, "1/12"), (4, 2, "1")]
)
def test_round_vectors_equal_the_divergence_between_their_squared_lengths(size, sd, width):
    model = family([f"Normal({[0] * size}, 1)", f"Normal({[0] * size}, {sd})"], size=size)
    lengths = family([f"Gamma({size}/2, 2)", f"Gamma({size}/2, 2*{sd}^2)"])
    found, truth = (sc.unify(m, "Y", width=width).kl({"X": 1}, digits=20) for m in (model, lengths))
    assert (found.text, found.guarantee) == (truth.text, "enclosed")


def test_a_vector_out_of_reach_gets_bounds_that_hold():
    model = family(["Normal([0, 0, 0], 1)", "Normal([0, 0, 0], 2)"], size=3)
    found = sc.unify(model, "Y", width="0.001").kl({"X": 1})
    truth = sc.unify(family(["Gamma(1.5, 2)", "Gamma(1.5, 8)"]), "Y", width="0.001").kl({"X": 1})
    assert found.guarantee == "bounded"
    assert found.lower <= truth.value <= found.upper < mpf(10) ** -280_000


def test_symbols_stay_in_the_formulas():
    w = sp.Symbol("w", positive=True)
    found = sc.unify(sc.load("paper-1"), "X", width=w).kl()
    assert found.value is None
    assert found.leading == 8 * sp.exp(-4 / w**2) / 21
    assert agrees(mpf(float(found.expr.subs(w, 1))), "5.13180034730274879e-3", 12)
    assert (
        sp.expand(sc.unify(sc.load("paper-4"), "Y", width=w).kl({"X": 1}).leading * sp.exp(1 / w**2))
        == (sp.exp(16) - 1) / 2
    )
    with pytest.raises(sc.Error, match="Give one for w"):
        sc.unify(family(["Normal(0, 1)", "Normal(0, 3)"]), "Y", width=w).kl({"X": 1})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("1/4", "2/3"),
        ("1/2", "1/2"),
        ("2/5", "1/5"),
        ("0", "1/3"),
        ("1", "1/3"),
        ("0", "0"),
        ("1/2", "1"),
        ("1", "0"),
    ],
)
def test_a_symbolic_first_order_term_holds_at_zeros_and_equal_rows(a, b):
    nodes = {
        "U": {"states": 2, "cpd": [0.5, 0.5]},
        "X": {"states": 2, "parents": ["U"], "cpd": [["a", "1 - a"], ["b", "1 - b"]]},
    }
    model = sc.Model.from_dict({"parameters": {"a": None, "b": None}, "nodes": nodes})
    leading = sc.unify(model, "X", width="w").kl({"U": 0}).leading
    a, b, w = sp.Rational(a), sp.Rational(b), sp.Rational(1, 10)
    table = [[a, 1 - a], [b, 1 - b]]
    q = [
        sum(table[u][s] * sp.exp(-(u**2 + (s - x) ** 2) / (2 * w**2)) for u in (0, 1) for s in (0, 1))
        for x in (0, 1)
    ]
    q = [sp.N(each, 200) for each in q]
    truth = sum(p * sp.log(p * sum(q) / each) for p, each in zip(table[0], q, strict=True) if p)
    found = leading.subs({symbol: {"a": a, "b": b, "w": w}[symbol.name] for symbol in leading.free_symbols})
    assert abs(sp.N(found, 200) - truth) <= 1e-15 * truth + sp.Float("1e-190")


def test_a_first_order_term_between_densities_excludes_equal_rows():
    nodes = {
        "X": {"states": 3, "cpd": [0.5, 0.25, 0.25]},
        "Y": {"parents": ["X"], "cpd": ["Normal(0, 1)", "Normal(m, 1)", "Normal(1, 1)"]},
    }
    model = sc.Model.from_dict({"parameters": {"m": None}, "nodes": nodes})
    conditions = sp.And(*sc.unify(model, "Y", width="w").kl({"X": 0}).conditions)
    assert [conditions.subs("m", m) for m in (0, 2)] == [False, True]


def test_another_coefficient_shows_in_the_error_and_not_in_the_divergence():
    ours, theirs = (sc.unify(sc.load("paper-1"), "X", "0.001", coefficient=c) for c in (None, "2.5*width"))
    assert theirs.kl().value == ours.kl().value
    assert agrees(ours.error, sp.N(sp.exp(-2_000_000) * 7 / 10, 40), 30)
    assert agrees(theirs.error, sp.N((1 - 5 / sp.sqrt(8 * sp.pi)) * 7 / 10, 40), 30)


@pytest.mark.parametrize(
    ("rows", "highest"),
    [
        (["Normal(0, 1)", "Normal(3, 0.5)"], 2 / sp.sqrt(2 * sp.pi)),
        (["Gamma(3, 1)", "Gamma(4, 1)"], 2 * sp.exp(-2)),
        (["Exponential(3)", "Laplace(0, 1)"], sp.S(3)),
        (["Poisson(2.5)", "Poisson(1000)"], sp.Rational(25, 8) * sp.exp(-sp.Rational(5, 2))),
        (
            ["Mixture([0.5, 0.5], [Normal(-0.5, 1), Normal(0.5, 1)])", "Cauchy(0, 9)"],
            sp.exp(-sp.S(1) / 8) / sp.sqrt(2 * sp.pi),
        ),
        (
            ["Mixture([0.5, 0.5], [Normal([-0.5, 0], 1), Normal([0.5, 0], 1)])", "Normal([0, 0], 9)"],
            sp.exp(-sp.S(1) / 8) / (2 * sp.pi),
        ),
    ],
)
def test_a_densitys_error_is_the_weight_times_the_highest_other_row(rows, highest):
    model = family(rows, **({"size": 2} if "[0, 0]" in rows[1] else {}))
    assert agrees(sc.unify(model, "Y", width="0.1").error, sp.N(sp.exp(-50) * highest, 40), 30)


@pytest.mark.parametrize("row", ["Gamma(0.5, 1)", "Normal(1, 0)"])
def test_an_unbounded_row_makes_the_error_infinite(row):
    assert sc.unify(family([row, "Normal(0, 1)"]), "Y").error == mpmath.inf


def test_the_error_says_over_which_parent_values_it_is_the_largest():
    u = sc.unify(sc.load("paper-3"), "X", width="1")
    assert agrees(u.error, sp.N(sp.exp(-32), 40), 30)
    assert u.error.over == "all values of Y"
    assert agrees(u.error_at({"Y": 0}), sp.N(sp.exp(-32) / 2, 40), 30)
    assert pickle.loads(pickle.dumps(u.error_at({"Y": 0}))).over == "Y = 0"


def with_parents(rows, **node):
    """A node Z with a row for each state of X, which may read the normal nodes U and V."""
    nodes = {"X": {"states": len(rows), "cpd": [f"1/{len(rows)}"] * len(rows)}}
    nodes |= {name: {"cpd": "Normal(0, 1)"} for name in "UV"}
    return sc.Model.from_dict({"nodes": nodes | {"Z": {"parents": ["X", "U", "V"], "cpd": rows, **node}}})


@pytest.mark.parametrize(
    ("rows", "node", "guarantee", "in_weights"),
    [
        (["Normal(U, 1)", "Normal(3*V, 0.5)"], {}, "enclosed", "2/sqrt(2*pi)"),
        (["Normal([U, 0], 1)", "Normal([0, V], 0.5)"], {"size": 2}, "enclosed", "2/pi"),
        # The outer rows slide together, and stay apart.
        (["Laplace(U - 200, 1)", "Cauchy(U, 9)", "Laplace(U + 200, 1)"], {}, "enclosed", "1/2"),
        # They meet only at U = 200, far from any typical value.
        (["Laplace(U - 200, 1)", "Cauchy(U, 9)", "Laplace(200 - U, 1)"], {}, "bounded", "1"),
        (["Poisson(exp(U + 9))", "Poisson(exp(V + 9))"], {}, "bounded", "1"),
        (["Softmax([0, (U + V)/1000])", "Softmax([(U + V)/1000, 0])"], {"states": 2}, "bounded", "2"),
    ],
)
def test_the_error_covers_all_values_of_the_parents(rows, node, guarantee, in_weights):
    error = sc.unify(with_parents(rows, **node), "Z", width="0.1").error
    assert (error.over, error.guarantee) == ("all values of U, V", guarantee)
    assert agrees(error, sp.N(sp.exp(-50) * sp.S(in_weights), 40), 20)
    assert error.lower < error if guarantee == "bounded" else error.lower is None


@pytest.mark.parametrize("coefficient", [None, "0.9*2*pi*width^2", "1.1*2*pi*width^2"])
def test_no_value_of_the_parents_passes_the_bound(coefficient):
    rows = ["Softmax([0, U/50, V/50])", "Softmax([U*V/99, 0, -U/50])"]
    u = sc.unify(with_parents(rows, states=[0, 1, 3]), "Z", width="0.7", coefficient=coefficient)
    exact = sc.unify(with_parents(rows, states=[0, 1, 3]), "Z", width="0.01")
    places = np.meshgrid([0, 1, 3], [0, 1], *[np.linspace(-2000, 2000, 21)] * 2)
    seen = abs(u.lambdify()(*places) - exact.lambdify()(*places)).max()
    assert u.error / 2 < seen < u.error + 1e-14


def test_a_row_whose_peak_has_no_known_bound_is_looked_at_in_a_few_places():
    error = sc.unify(with_parents(["Normal(0, exp(U))", "Normal(V, 1)"]), "Z").error
    assert (error.over, error.guarantee) == ("U = -1, V = -1; U = 0, V = 0; U = 1, V = 1", "estimated")


def test_every_row_of_a_large_table():
    generator = np.random.default_rng(0)
    chances = generator.integers(1, 99, 2**8)
    entries = np.array([[sp.Rational(int(n), 100), sp.Rational(100 - int(n), 100)] for n in chances])
    u = sc.unify(table(entries, [[0, 1]] * 9), "Y")
    values = [u.kl(dict(zip("ABCDEFGH", row, strict=True))).value for row in product((0, 1), repeat=8)]
    assert agrees(
        values[0], table_leak(entries.reshape((2,) * 9), [[0, 1]] * 9, u.width, (0,) * 8, errors=False)[0], 30
    )
    assert 0 < max(values) < 1e-58


def test_a_leak_that_is_spread_evenly_over_a_vast_range():
    # With these rates (q - p)^2/p is flat out to x = 500,000, where the leak overtakes the row.
    nodes = {
        "A": {"states": 2, "cpd": [0.5, 0.5]},
        "Y": {"parents": ["A"], "cpd": ["Exponential(1)", "Exponential(2)"]},
    }
    found = sc.unify(sc.Model.from_dict({"nodes": nodes}), "Y", width="0.001").kl({"A": 1})
    with mpmath.workdps(50):
        expected = mpmath.exp(-1_000_000) * (500_000 + mpmath.log(2) - 1.5) / 4
        assert abs(found.value / expected - 1) < 1e-29
    assert found.guarantee == "enclosed"
