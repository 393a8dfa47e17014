from dataclasses import replace

import pytest
import sympy as sp
from sympy import stats

import symbcpd as sc
from symbcpd.network.families import FAMILIES, Condition
from symbcpd.network.reading import read_distribution


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("Dirichlet", ([1, 2, 3],), "nor a density on an interval"),
        ("NormalGamma", (0, 1, 2, 3), "nor a density on an interval"),
        ("MultivariateT", ([0, 0], [[1, 0], [0, 1]], 3), "nor a density on an interval"),
        ("VonMises", (0, 1), "needs besseli"),
    ],
)
def test_a_law_that_the_language_lacks_is_refused(name, args, cause):
    with pytest.raises(sc.ModelError, match=cause):
        sc.Model.from_dict({"nodes": {"X": {"cpd": getattr(stats, name)("X", *args)}}})


def test_supports_that_sympy_declares_wrongly():
    assert read_distribution(stats.Kumaraswamy("X", 2, 3)).support[:2] == (0, 1)
    assert read_distribution(stats.Davis("X", 2, 3, 4)).support[:2] == (4, sp.oo)


def test_a_family_may_bound_an_argument_strictly_from_above(monkeypatch):
    family = FAMILIES["Exponential"]
    below = Condition(sp.Lt(family.parameters[0], 1, evaluate=False), "rate", "under 1")
    monkeypatch.setitem(FAMILIES, "Exponential", replace(family, further=(below,)))
    assert read_distribution("Exponential(0.5)").mean == 2
    with pytest.raises(sc.ModelError, match="Make it under 1"):
        read_distribution("Exponential(1)")
