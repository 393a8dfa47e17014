import math

import mpmath
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from symbcpd.cli.main import main
from tests.formats.test_networks import SAMPLES
from tests.inference.discrete.test_variable_elimination import coin, model_of, random_network
from tests.oracles import enumeration


@settings(max_examples=30)
@given(rng=st.randoms(use_true_random=True))
def test_random_structures_against_the_sum_over_all_states(rng):
    sizes = {"A": 2, "B": 3, "C": 2}
    p, q = random_network(rng, sizes), random_network(rng, dict(rng.sample(list(sizes.items()), 3)))
    first, second = (
        {frozenset(world.items()): weight for world, weight in enumeration.worlds(each, [{}])}
        for each in (p, q)
    )
    found = sc.kl(*(sc.Model.from_dict(enumeration.as_model(each)) for each in (p, q)), digits=40)
    if first.keys() - second.keys():
        assert found.value == math.inf and "where q has none" in found.reason
        return
    with mpmath.workdps(60):
        terms = (
            mpmath.mpmathify(w) * mpmath.log(mpmath.mpmathify(w / second[key])) for key, w in first.items()
        )
        assert mpmath.almosteq(found.value, sum(terms), rel_eps=1e-40, abs_eps=0)


def test_a_reversed_arc_and_reordered_states_give_exactly_zero_and_a_tiny_change_does_not():
    p = model_of(A=coin(0.3), B=coin(0.2, 0.7, parents="A"))
    b = {"states": [1, 0], "cpd": [0.35, 0.65]}
    assert sc.kl(p, model_of(B=b, A=coin(0.6, "9/65", parents="B"))).value == 0
    nudged = model_of(A=coin("0.3" + "0" * 198 + "1"), B=coin(0.2, 0.7, parents="A"))
    assert float(sc.kl(p, nudged).value * mpmath.mpf(10) ** 400) == pytest.approx(1 / 0.42)


def test_a_parameter_without_a_value_gives_a_formula():
    q = sc.Model.from_dict({"parameters": {"r": {}}, "nodes": {"A": {"states": 2, "cpd": ["1 - r", "r"]}}})
    slope = sc.kl(model_of(A=coin(0.3)), q).expr.diff(r := sp.Symbol("r"))
    assert sp.solve(slope, r) == [sp.Rational(3, 10)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (model_of(B=coin(0.5)), "no node 'A'"),
        (model_of(A={"states": [0, 2], "cpd": [0.5, 0.5]}), "no state 1"),
        (sc.load("umbrella"), "unroll|no node"),
        ("Normal(0, 1)", "not a distribution"),
    ],
)
def test_what_cannot_be_compared(other, message):
    with pytest.raises(sc.Error, match=message):
        sc.kl(model_of(A=coin(0.5)), other)


def test_the_command_takes_files(capsys):
    assert main(["kl", str(SAMPLES / "zones.net"), str(SAMPLES / "zones.xdsl")]) == 0
    assert capsys.readouterr().out.startswith("0\n")
