"""A static network's answers in floats with their errors, and integrals of them over one node."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flint import arb
from scipy.special import logsumexp

from symbcpd.inference.core.engine import Evidence
from symbcpd.inference.core.results import Answer, MixtureMoments
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.dispatch import Dispatcher
from symbcpd.inference.grid import mesh as meshes
from symbcpd.inference.hybrid.options import DEFAULTS
from symbcpd.inference.unified.elimination import Findings
from symbcpd.inference.unified.smoothness import doubtful_panels
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.network.probes import support_of
from symbcpd.quadrature.errors import Deadline, TimeLimitError
from symbcpd.symbolic.balls import to_float

ROUNDING = 1e-12  # the relative error of a result that is exact but for floats
SDS_OF_ERROR = 3  # a standard error times this is taken as a bound
_CASES_AT_ONCE = 60  # between looks at the clock, for a method that is not exact
_TOLERANCE = 1e-8
_UNKNOWN = 1e6  # in place of an error that is not known
_MOST_PANELS = 400
_MOST_COMPONENTS = 32
_SDS = np.array([0, 2, 5, 10])
_FARTHEST = 1e9  # times the first range
_MOST_COUNTS = 20_000


class Unresolved(Exception):
    """An integral did not settle, or missed mass."""


class Asked:
    """A static network's answers in floats, given the `findings`. A method that samples has the seed 0."""

    def __init__(self, network: Network, findings: Findings) -> None:
        self.network, self._engines = network, Dispatcher(network, Settings(tiered=True))
        # The step's number is no node of an unrolled network.
        self.findings = {name: value for name, value in findings.items() if name in network.nodes}
        self._columns = {name: _column(network, name, value) for name, value in self.findings.items()}
        self.methods: dict[str, None] = {}

    def ask(self, targets: tuple[Any, ...], cases: Mapping[str, np.ndarray] = {}) -> Answer:
        """The posteriors of `targets`, in each case of further evidence."""
        count = max(map(len, cases.values()), default=1)
        given = {name: np.repeat(column, count, axis=0) for name, column in self._columns.items()} | {**cases}
        columns = {name: given[name] for name in self.network.nodes if name in given}
        incomplete = frozenset(name for name, column in columns.items() if np.isnan(column).any())
        evidence = Evidence(Observations(columns, np.ones(count, np.int64), incomplete), {}, not cases, 0)
        method, answer = self._engines.query(targets, evidence, False, DEFAULTS)
        self.methods[method.name] = None
        return answer

    def log_densities(self, cases: Mapping[str, np.ndarray], deadline: Deadline) -> np.ndarray:
        """log p(case, findings) for each case, and in a second row the error of each."""
        count, start, size, parts = max(map(len, cases.values())), 0, 1, []
        began = time.monotonic()
        while start < count:
            if start == 1:  # the first case pays for the plan
                began = time.monotonic()
            elif start > 1 and began + (time.monotonic() - began) * count / start > deadline.at:
                raise TimeLimitError(f"this would pass the time limit of {deadline.seconds:g} s.")
            answer = self.ask((), {name: column[start : start + size] for name, column in cases.items()})
            parts.append([answer.loglik, loglik_error(answer)])
            start, size = start + size, min(2 * size, _CASES_AT_ONCE) if answer.accuracy else count
        return np.concatenate(parts, axis=1)

    def edges(self, name: str) -> np.ndarray:
        """Points that spread out from the middle of a scalar node's posterior, and mark its components."""
        found = self.ask((name,)).nodes[name]
        mean, sd = float(found.mean.flat[0]), math.sqrt(found.cov.flat[0])
        mean, sd = mean if math.isfinite(mean) else 0, sd if 0 < sd < math.inf else 1
        edges = [mean + sd * _SDS, mean - sd * _SDS]
        if isinstance(found, MixtureMoments):
            means, sds = found.components.mean.ravel(), np.sqrt(found.components.cov.ravel())
            for at in np.argsort(sds)[:_MOST_COMPONENTS]:
                if sds[at] < sd / 2:
                    edges.append(means[at] + sds[at] * np.array([-9, -3, 3, 9]))
        return np.concatenate(edges)


def loglik_error(answer: Answer) -> np.ndarray:
    logs = np.asarray(answer.loglik, dtype=float)
    stated = answer.accuracy.facts["stderr"] if answer.accuracy else 0
    return np.where(logs == -np.inf, 0, np.fmin(stated + ROUNDING * (1 + abs(logs) / 1000), _UNKNOWN))


def probabilities(answer: Answer, target: Any) -> np.ndarray:
    """A finite posterior of one case, as balls that likely hold it. Floats may have lost a tiny one."""
    values = np.asarray(answer.nodes[target][0], dtype=float)
    stated = answer.accuracy.nodes[target][0] if answer.accuracy and target in answer.accuracy.nodes else 0
    return np.frompyfunc(arb, 2, 1)(values, np.fmin(SDS_OF_ERROR * stated + ROUNDING * values + 1e-300, 1))


def _column(network: Network, name: str, value: Any) -> np.ndarray:
    if network.nodes[name].states:
        return np.array([value], np.int64)
    if type(value) is tuple:
        return np.array([[math.nan if each is None else to_float(each) for each in value]])
    return np.array([to_float(value)])


Integrand = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""From points, the logs of their weights and the log of the first integral so far: logs, (integrals, points).

The second integrand is the error of the first. The others are densities of mass 1, whose sum bounds it.
"""


def integrate(
    integrand: Integrand, asked: Asked, name: str, edges: np.ndarray, deadline: Deadline, *others: str
) -> tuple[float, float]:
    """The log of an integral or sum over a scalar node, by adaptive Gauss-Kronrod; and its relative error.

    The integrand depends on the CPDs of the findings, of the `others`, and of their ancestors.
    """
    network, doubtful = asked.network, doubtful_panels(asked.network, name, asked.findings, others)
    lo, hi = map(to_float, support_of(network, name))
    if is_count := network.nodes[name].kind == "count":
        if np.ptp(edges) > _MOST_COUNTS:
            raise Unresolved
        mesh = meshes.counting(edges.min(), edges.max(), (lo, hi))
    else:
        mesh = meshes.covering(np.append(edges, [end for end in (lo, hi) if math.isfinite(end)]), (lo, hi))
    known: dict[tuple[float, float], np.ndarray] = {}
    total = -math.inf
    while True:
        panels = list(zip(mesh.lo.tolist(), mesh.hi.tolist(), strict=True))
        is_new = np.repeat([panel not in known for panel in panels], meshes.ORDER)
        values = integrand(mesh.nodes[is_new], mesh.log_weights[0, is_new], total)
        new = (panel for panel in panels if panel not in known)
        known |= zip(list(new), np.split(values, values.shape[1] // meshes.ORDER, axis=1), strict=True)
        terms = np.concatenate([known[panel] for panel in panels], axis=1) + mesh.log_weights[0]
        totals = logsumexp(terms, axis=1)
        if np.isnan(totals).any():
            raise Unresolved
        total = totals[0]
        scales = np.array([total, total, *totals[2:]])
        masses = np.exp(terms - np.where(np.isfinite(scales), scales, 0)[:, None])
        masses = masses.reshape(len(terms), len(mesh), meshes.ORDER)
        errors = abs(masses @ meshes.NULL_RULES).max(axis=-1) * (not is_count)
        noise, ends = masses[1].sum(), (masses[0].sum(axis=1) * mesh.open_ends.any(axis=1)).sum()
        # A steep rise may hide between a wide panel's last node and its heavy neighbour.
        heavy = np.where(masses[0].sum(axis=1) > _TOLERANCE, mesh.widths, np.inf)
        beside = np.minimum(np.append(heavy[1:], np.inf), np.append(np.inf, heavy[:-1]))
        is_rough = (errors[0] > _TOLERANCE + noise) | (errors[2:] > 100 * _TOLERANCE).any(axis=0)
        # The densities bound the integrand, so the range grows until they are negligible beside its total.
        densities = logsumexp(terms[2:].reshape(-1, len(mesh), meshes.ORDER), axis=(0, 2))
        matters, is_doubtful = densities > total + math.log(_TOLERANCE), doubtful(mesh)
        is_rough = (is_rough | (mesh.widths > 8 * beside) | (is_doubtful & matters)) & mesh.divisible
        is_near = mesh.hi[-1] - mesh.lo[0] < _FARTHEST * np.ptp(edges)
        grown = mesh.open_ends & (is_near & matters)[:, None]
        if not (is_rough.any() or grown.any()) or len(mesh) > _MOST_PANELS + is_count * _MOST_COUNTS / 10:
            break
        deadline.check()
        mesh = mesh.changed(1 + is_rough, grown)
    if not (abs(totals[2:]) < 1e-5 + 4 * noise).all():
        raise Unresolved
    unseen = np.exp(np.minimum(densities[is_doubtful] - total, 0)).sum() if total > -math.inf else 0
    return total, errors[0].sum() + noise + ends + unseen + abs(totals[2:]).sum()
