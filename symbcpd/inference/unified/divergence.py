"""KL between a network's joint distribution and its unified network's, by the chain rule.

It is the sum over the nodes of each row's divergence, weighted by the probability of the row's parents.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.result import Divergence, PrecisionRequest, TrialValue, added, ends, exactly, refine
from symbcpd.divergence.shares import needs_numbers
from symbcpd.errors import DataError
from symbcpd.inference.unified.elimination import Elimination, Findings, NotFinite, above, is_hard, point_of
from symbcpd.network.cpds import Positions
from symbcpd.network.graph import Network
from symbcpd.network.probes import typical_points
from symbcpd.quadrature.errors import Deadline, TimeLimitError
from symbcpd.quadrature.formulas import bits_for
from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.numbers import symbolic
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import leaking_axes, own_log_mass
from symbcpd.ucpd.leak.divergence import divergence_at
from symbcpd.ucpd.leak.largest_error import is_same_everywhere
from symbcpd.ucpd.leak.tables import Point
from symbcpd.ucpd.whole.network import Families, Family

_SPARE_DIGITS = 4
_DIGITS_AT_A_NODE = 10  # of quadrature
_NEGLIGIBLE = math.log(1e-13)
_METHOD = "chain rule"


def joint_divergence(
    families: Families, inputs: Findings, static: Callable[[], Network], request: PrecisionRequest
) -> Divergence:
    """KL(model ‖ unified model), given the `inputs`. `static` gives the network of `families`."""
    leaking = [family for family in families.values() if family.ucpd and leaking_axes(family.ucpd)]
    terms = _Terms(families, inputs, cache(static), request)
    with precision(bits_for(request.digits + _SPARE_DIGITS) + 64):
        by_rows = [family for family in leaking if not terms.integrated(family)]
        found = terms.of_rows(by_rows)
        others = [family for family in leaking if terms.integrated(family)]
        for at, family in enumerate(others):
            left = max(request.deadline.at - Deadline.after(0).at, 0)
            found.append((family, terms.by_quadrature(family, Deadline.after(left / (len(others) - at)))))
        total = added([TrialValue(arb(0), ""), *(term for _, term in found)])._replace(method=_METHOD)
        bounds = sum((term.ball if term.proved else _up_to_bound(family) for family, term in found), arb(0))
    if total.ball.is_zero():
        return exactly(sp.S.Zero, request, "every normalised UCPD is its CPD wherever the model has mass")
    if total.digits <= request.digits:
        total = total._replace(limit=total.limit or "the divergences of some rows have fewer digits")
    lower, upper = ends(bounds, request.digits)
    result = replace(refine(lambda _: total, request, attempts=1), lower=max(lower, 0 * lower), upper=upper)
    return result if result.digits else replace(result, guarantee="bounded")


def _up_to_bound(family: Family) -> arb:
    assert family.ucpd
    return own_log_mass(family.ucpd).union(arb(0))


class _Terms:
    """Each node's term of the chain rule."""

    def __init__(
        self, families: Families, inputs: Findings, static: Callable[[], Network], request: PrecisionRequest
    ) -> None:
        self._families, self._inputs, self._static = families, inputs, static
        self._request = request._replace(digits=request.digits + _SPARE_DIGITS)
        self._row = cache(self._divergence)
        self._typical = cache(_if_same_everywhere)

    def integrated(self, family: Family) -> list[str]:
        """The continuous parents over which its term is an integral."""
        hidden = [name for name in family.parents_by_kind()[1] if name not in self._inputs]
        return hidden if hidden and self._typical(family.ucpd) is None else []

    def _divergence(self, ucpd: Ucpd, row: Positions, point: Point, digits: int | None = None) -> TrialValue:
        request = self._request if digits is None else PrecisionRequest.of(digits)
        found = divergence_at(ucpd, row, dict(point), request)
        if found.value is None and found.upper is None:
            formula: sp.Expr = found.leading if found.expr is None else found.expr
            raise needs_numbers(formula.free_symbols)
        if found.guarantee == "estimated" and found.digits:
            return TrialValue(
                arb(found.value) * arb(1, arb(10) ** -found.digits), "", False, limit=found.reason
            )
        is_short = found.digits < request.digits
        return TrialValue(arb(found.lower).union(arb(found.upper)), "", limit=found.reason * is_short)

    def _point(self, family: Family, values: Findings | None = None) -> Point:
        assert family.ucpd
        names, known = family.parents_by_kind()[1], {**self._inputs, **(values or {})}
        if not all(name in known for name in names):
            return self._typical(family.ucpd) or ()
        return point_of(zip(family.ucpd.cpd.numeric, (known[name] for name in names), strict=True))

    def _hidden(self, family: Family) -> list[str]:
        return [name for name in family.parents_by_kind()[0] if name not in self._inputs]

    def _positions(self, family: Family, index: Sequence[int]) -> Positions:
        states = {**self._inputs, **dict(zip(self._hidden(family), index, strict=True))}
        return tuple(states[name] for name in family.parents_by_kind()[0])

    def _above(self, names: Sequence[str]) -> list[Family]:
        found = above(self._families, names)
        if lacking := [f.name for f in found if f.ucpd is None and f.name not in self._inputs]:
            raise DataError(
                f"the divergence depends on the input {lacking[0]!r}. Give its value in `inputs`."
            )
        return found

    def of_rows(self, families: list[Family]) -> list[tuple[Family, TrialValue]]:
        """The terms that are finite sums."""
        is_hybrid: dict[str, bool] = {}  # whether a node is, or lies below, a hidden one that is not finite
        for name, each in self._families.items():
            is_hybrid[name] = is_hard(each, self._inputs) or any(map(is_hybrid.__getitem__, each.parents))
        finite = [f for f in families if self._hidden(f) and not any(map(is_hybrid.get, self._hidden(f)))]
        weights: dict[str, np.ndarray] = {}
        with suppress(NotFinite):
            weights = self._eliminated(finite)
        found = []
        for family in families:
            if family.name not in weights:
                with suppress(NotFinite):  # one family's ancestors may be few enough where all were not
                    weights |= self._eliminated([family])
            limit = "" if family.name in weights else f"the parents of {family.name} were summed in floats"
            parts, point = [TrialValue(arb(0), "", not limit, limit=limit)], self._point(family)
            for index, weight in np.ndenumerate(self._estimated(family) if limit else weights[family.name]):
                if not weight.is_zero():
                    row = self._row(family.ucpd, self._positions(family, index), point)
                    parts.append(row._replace(ball=row.ball * weight))
            found.append((family, added(parts)))
        return found

    def _eliminated(self, families: list[Family]) -> dict[str, np.ndarray]:
        """The probability of each row of these nodes, in balls."""
        targets = [self._hidden(family) for family in families]
        if not any(targets):
            return {family.name: np.array(arb(1), dtype=object) for family in families}
        relevant = self._above([name for target in targets for name in target])
        joints = Elimination(relevant, self._inputs, targets).joints(self._request.deadline)
        return {family.name: joint[0] for family, joint in zip(families, joints, strict=True)}

    def _asked(self, names: Sequence[str]) -> Any:
        from symbcpd.inference.unified.estimates import Asked

        given = (family.name for family in self._above(names) if family.name in self._inputs)
        return Asked(self._static(), {name: self._inputs[name] for name in given})

    def _estimated(self, family: Family) -> np.ndarray:
        from symbcpd.inference.unified.estimates import probabilities

        target = tuple(self._hidden(family))
        return probabilities(self._asked(target).ask((target,)), target)

    def by_quadrature(self, family: Family, deadline: Deadline) -> TrialValue:
        """A term that is an integral over one continuous parent. Failing that, its bounds."""
        from symbcpd.inference.unified import estimates

        name, *others = self.integrated(family)
        asked = self._asked(family.parents)
        reason = f"the term of {family.name} is only bounded"
        if others or self._families[name].node.size:
            return TrialValue(_up_to_bound(family), "", limit=f"{reason}: it has several continuous parents")
        try:
            integrand = self._integrand(family, name, asked, deadline)
            log, error = estimates.integrate(integrand, asked, name, asked.edges(name), deadline, family.name)
        except (estimates.Unresolved, TimeLimitError) as cause:
            why = (
                "it needs more `seconds`"
                if isinstance(cause, TimeLimitError)
                else "its integral did not settle"
            )
            return TrialValue(_up_to_bound(family), "", limit=f"{reason}: {why}")
        if log == -math.inf:  # no point that was tried had any
            return TrialValue(_up_to_bound(family), "", limit=reason)
        ball = own_log_mass(family.ucpd) * arb(log, error + abs(log) * 2**-50).exp()
        return TrialValue(ball, "", False, limit=f"the integral over {name} is taken in floats")

    def _integrand(self, family: Family, name: str, asked: Any, deadline: Deadline) -> Any:
        """The density of the parent times the mean divergence there, in units of the bound on that."""
        from symbcpd.inference.unified.estimates import SDS_OF_ERROR

        assert family.ucpd
        ucpd, hidden = family.ucpd, self._hidden(family)
        rows = list(np.ndindex(*(len(self._families[each].node.coordinates) for each in hidden)))
        unit = own_log_mass(ucpd)

        def integrand(x: np.ndarray, log_weights: np.ndarray, so_far: float) -> np.ndarray:
            states = {each: np.tile([row[at] for row in rows], len(x)) for at, each in enumerate(hidden)}
            found = asked.log_densities({name: np.repeat(x, len(rows)), **states}, deadline)
            logs, errors = (each.reshape(len(x), len(rows)) for each in found)
            most, terms = logs + log_weights[:, None], np.full(logs.shape, -np.inf)
            for flat in np.argsort(-most, axis=None):
                if not most[at := np.unravel_index(flat, most.shape)] > so_far + _NEGLIGIBLE:
                    break
                deadline.check()
                point = self._point(family, {name: symbolic(float(x[at[0]]))})
                row = self._divergence(ucpd, self._positions(family, rows[at[1]]), point, _DIGITS_AT_A_NODE)
                if not row.ball.is_zero():
                    terms[at] = logs[at] + float((row.ball.upper() / unit).log())
                    errors[at] += float(2 * row.ball.rad() / row.ball.upper()) / SDS_OF_ERROR
                    so_far = max(so_far, terms[at] + log_weights[at[0]])
            with np.errstate(divide="ignore"):
                parts = terms, terms + np.log(SDS_OF_ERROR * errors), logs
            return np.array([np.logaddexp.reduce(each, axis=1) for each in parts])

        return integrand


def _if_same_everywhere(ucpd: Ucpd) -> Point | None:
    """Some value of the continuous parents, if they do not change the divergence."""
    if not is_same_everywhere(ucpd):
        return None
    return tuple(typical_points(ucpd.network, ucpd.cpd.numeric)[0].items())
