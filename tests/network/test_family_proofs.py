"""What each entry of the family table states besides its density is proved from that density.

A new entry gets every test here without any edit. The proofs hold for all arguments strictly inside their
constraints, and all values strictly inside the support (for a count, all its values).
"""

from dataclasses import replace

import pytest
import sympy as sp
from sympy.codegen.cfunctions import log1p

import symbcpd as sc
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.families.saddle_point import Saddle
from symbcpd.network.distributions.record import X
from symbcpd.symbolic.floats.operations import XLogY
from symbcpd.symbolic.writing import write

SLOW = ("Hypergeometric", "BetaBinomial", "NegativeBinomial", "InverseGaussian", "VonMises", "WrappedCauchy")
every_family = pytest.mark.parametrize(
    "family",
    [
        pytest.param(each, id=name, marks=[pytest.mark.slow] * (name in SLOW))
        for name, each in FAMILIES.items()
    ],
)


def legal(family):
    for relation, _, _ in family.conditions:
        is_whole = relation.rel_op == "=="
        left, right = map(write, relation.args)
        yield f"integer({left})" if is_whole else f"{left} {relation.rel_op[0]} {right}"


def inside(family):
    lo, hi, _ = family.support
    below = "<=" if family.kind == "count" else "<"
    yield from ["integer(x)"] * (family.kind == "count")
    lows, highs = (end.args if isinstance(end, sp.Max | sp.Min) else [end] for end in (lo, hi))
    pairs = [*((each, X) for each in lows), *((X, each) for each in highs)]
    yield from (f"{write(a)} {below} {write(b)}" for a, b in pairs if a != -sp.oo and b != sp.oo)


def expanded(expr):
    """With each helper function replaced by its definition."""
    if not expr.args:
        return expr
    expr = expr.func(*map(expanded, expr.args))
    if isinstance(expr, XLogY):  # its case 0 log(0) = 0 lies on the boundary
        return expr.args[0] * sp.log(expr.args[1])
    return sp.log(1 + expr.args[0]) if isinstance(expr, log1p) else getattr(expr, "definition", expr)


def verdict(claim, assumed):
    return sc.prove(claim, list(assumed), seconds=60).verdict


def stable_form_verdict(family):
    turned = {X: X + family.parameters[0]} if family.periodic else {}  # an angle's formula holds everywhere
    stable, density = (
        write(each.xreplace(turned)) for each in (expanded(family.log_density), family.density)
    )
    claim = f"{stable} == log({density})"
    return verdict(claim, [*legal(family), *(() if family.periodic else inside(family))])


def branches(formula):
    """Each value of a Piecewise, with the conditions under which it holds."""
    earlier = []
    for value, condition in formula.args if isinstance(formula, sp.Piecewise) else [(formula, sp.true)]:
        yield value, [write(each) for each in (*earlier, condition) if each is not sp.true]
        earlier.append(~condition)


def moment_verdicts(family, order):
    """For each branch of the mean (order 1) or the variance (order 2)."""
    centre = next(branches(family.mean))[0] if order == 2 else 0
    for value, where in branches((family.mean, family.variance)[order - 1]):
        if value in (sp.nan, sp.oo):
            # With z = x - peak, z^(order + 1) density never falls, so z^order density has no integral.
            z = X - family.peak[0]
            claim = f"{write(order + 1 + z * sp.diff(family.density, X) / family.density)} >= 0"
            assert family.support.hi is sp.oo
            yield verdict(claim, [*legal(family), *where, f"{write(z)} > 0"])
        else:
            total = "Sum" if family.kind == "count" else "Integral"
            body, lo, hi = map(write, ((X - centre) ** order * family.density, *family.support[:2]))
            yield verdict(f"{total}({body}, (x, {lo}, {hi})) == {write(value)}", [*legal(family), *where])


@every_family
def test_the_compiled_form_is_the_log_of_the_density(family):
    assert stable_form_verdict(family) == "proved"


@every_family
def test_each_saddle_point_form_stands_for_its_plain_form(family):
    for saddle in family.log_density.atoms(Saddle):
        plain, k, deviation, extra = map(expanded, saddle.args)
        poisson = k * sp.log(k - deviation) - (k - deviation) - sp.loggamma(k + 1)
        claim = f"{write(plain)} == {write(extra + poisson)}"
        assert verdict(claim, [*legal(family), *inside(family)]) == "proved"


@every_family
@pytest.mark.parametrize("order", [1, 2], ids=["mean", "variance"])
def test_the_moments_are_those_of_the_density(family, order):
    if not family.moments or family.name in ("Hypergeometric", "SkewNormal"):
        pytest.skip("it states none, or they are beyond the prover and are only tested against SciPy's")
    assert set(moment_verdicts(family, order)) == {"proved"}


def test_a_mistyped_entry_is_caught():
    gamma, student = FAMILIES["Gamma"], FAMILIES["StudentT"]
    assert stable_form_verdict(replace(gamma, stable_form=lambda: gamma.log_density + sp.log(X))) == "refuted"
    assert list(moment_verdicts(replace(gamma, moments=lambda: (gamma.mean, gamma.mean)), 2)) == ["refuted"]
    assert list(moment_verdicts(replace(student, moments=lambda: (sp.nan, sp.nan)), 1)) == ["refuted"]
