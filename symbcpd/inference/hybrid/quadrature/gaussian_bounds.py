"""Enclosures of the likelihood of linear-Gaussian nodes whose coefficients are enclosures.

Each element is a linear form in independent noises, conditioned by Bierman's update. That only adds and
inverts variances, so that their enclosures stay positive on a wide box.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symbcpd.kernels.enclosures.rules import ONE, ZERO, Enclosure, chosen, log, power

_ROUNDING = 1e-9


def normal_log_density(x: Enclosure, mean: Enclosure, variance: Enclosure) -> Enclosure:
    """An enclosure of log N(x; mean, variance). A point mass that x may hit counts as a probability of 1."""
    square = power(x - mean, 2)
    log_factor = (log(variance) + square / variance + np.log(2 * np.pi)) * -0.5
    if not variance.is_constant:
        best = np.clip(square.lo, np.maximum(variance.lo, 0), variance.hi)
        top = np.where(best > 0, -(np.log(2 * np.pi * best) + np.fmin(square.lo / best, np.inf)) / 2, np.inf)
        log_factor = replace(log_factor, hi=np.where(np.isnan(square.lo + variance.hi), np.nan, top))
    may_hit = square.lo <= (_ROUNDING * x.mid) ** 2
    return chosen(variance.hi == 0, Enclosure.of(np.where(may_hit, 0, -np.inf)), log_factor)


@dataclass
class _AffineEnclosure:
    """A Gaussian element: its mean, plus the sum of each loading times an independent noise."""

    mean: Enclosure
    loadings: dict[int, Enclosure]


class GaussianFilter:
    """Takes linear-Gaussian nodes one at a time, parents first, and conditions on those that have values."""

    def __init__(self) -> None:
        self._variances: list[Enclosure] = []
        self._forms: dict[Hashable, _AffineEnclosure] = {}

    def add(
        self,
        names: Sequence[Hashable],
        means: Sequence[Mapping[Any, Enclosure]],
        covariance: Sequence[Sequence[Enclosure]],
        values: Sequence[Enclosure | None],
    ) -> list[Enclosure]:
        """Add a node, and return the log-density of each of its `values` given those before. NaN is missing.

        Each mean maps earlier elements to their coefficients, and None to its constant term.
        """
        first, factors = len(self._variances), _decomposed(covariance)
        for name, terms, (loadings, variance) in zip(names, means, factors, strict=True):
            shifted = {first + at: each for at, each in loadings.items()}
            form = _AffineEnclosure(terms.get(None, ZERO), shifted)
            for key, coefficient in terms.items():
                if key is not None:
                    form.mean += coefficient * self._forms[key].mean
                    for at, each in self._forms[key].loadings.items():
                        form.loadings[at] = form.loadings.get(at, ZERO) + coefficient * each
            self._forms[name] = form
            self._variances.append(variance)
        seen = [(name, value) for name, value in zip(names, values, strict=True) if value is not None]
        return [self._observe(name, value, len(names) == 1) for name, value in seen]

    def moments(self, name: Hashable) -> tuple[Enclosure, Enclosure]:
        form = self._forms[name]
        return form.mean, sum((power(b, 2) * self._variances[at] for at, b in form.loadings.items()), ZERO)

    def _observe(self, name: Hashable, value: Enclosure, is_scalar: bool) -> Enclosure:
        """Condition all elements on this one's value, and return its predictive log-density."""
        own, is_missing = self._forms[name], np.isnan(value.lo)
        value, mean = chosen(is_missing, ZERO, value), chosen(is_missing, ZERO, own.mean)
        loadings = {at: chosen(is_missing, ZERO, each) for at, each in own.loadings.items()}
        total = ZERO
        if not is_missing.any():
            del self._forms[name]
            if is_scalar:  # nothing else has its own noise
                del loadings[len(self._variances) - 1]
                total = self._variances.pop()
        covariances: dict[Hashable, Enclosure] = {}
        for at, a in sorted(loadings.items(), reverse=True):
            variance, precision, square = self._variances[at], power(total, -1), power(a, 2)
            for key, form in self._forms.items():
                b, before = form.loadings.get(at), covariances.get(key)
                if before is not None:
                    form.loadings[at] = (b or ZERO) - before * precision * a
                if b is not None:
                    covariances[key] = (before or ZERO) + b * a * variance
            self._variances[at] = power(power(variance, -1) + square * precision, -1)
            total += square * variance
        for key, covariance in covariances.items():
            self._forms[key].mean += covariance / total * (value - mean)
        return normal_log_density(value, mean, total)


def _decomposed(covariance: Sequence[Sequence[Enclosure]]) -> list[tuple[dict[int, Enclosure], Enclosure]]:
    """The rows of L, without their zeros, and the diagonal of D, where the covariance is L D L'."""
    rows: list[tuple[dict[int, Enclosure], Enclosure]] = []
    for i, line in enumerate(covariance):
        own: dict[int, Enclosure] = {}
        for j, (other, pivot) in enumerate(rows):
            rest = line[j] - sum((own[k] * other[k] * rows[k][1] for k in own if k in other), ZERO)
            if np.any(rest.lo) or np.any(rest.hi):
                own[j] = chosen(pivot.hi == 0, ZERO, rest / pivot)
        pivot = line[i]
        for k, each in own.items():
            pivot -= power(each, 2) * rows[k][1]
        rows.append((own | {i: ONE}, chosen((pivot.hi <= 0) & bool(own), ZERO, pivot)))
    return rows
