"""The square-root filter and smoother over blocks of many steps, each by one QR factorisation in LAPACK.

A step only shifts most of a state of n lags, so triangularising it once in about n steps makes a step cost
n^2, and not n^3. A block's *scalars* are its steps' slices, newest first, and then the memory before it. Each
is a mean plus loadings on independent standard normal *parts*. The QR factorisation rotates those parts into
the standardised innovations, then the parts of the next memory, and then the rest.

QR and substitution are backward stable: their rounding is a shift in each scalar of about u times its terms.
So each mean comes with a few *probes*, random shifts of that size (statistical condition estimation).
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.kalman.recognition import is_nearly_singular
from symbcpd.inference.kalman.system import System

_PROBES = 4
_MOST_OFF = 2**22  # a probe over an sd, in units of roundoff: 5e-10
_SMALLEST = 1e-100  # products of two numbers over this do not underflow
_triangle: Any = partial(np.linalg.qr, mode="r")


class InDoubt(ArithmeticError):
    """Rounding may have spoilt a result, or the model is too near singular to tell."""


class Steps(NamedTuple):
    """A sequence's matrices and observed values, each with a first axis for the step."""

    offsets: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    offset_sizes: np.ndarray
    observed: np.ndarray


class Memory(NamedTuple):
    """The distribution of some scalars."""

    mean: np.ndarray
    """[scalar, 0] is the mean, and the further columns are its probes."""
    loading: np.ndarray
    known: np.ndarray
    """The value of each scalar that is observed or constant; else NaN."""


def _require(condition: np.ndarray | np.bool_) -> None:
    if not condition.all():
        raise InDoubt


def _roots(covariances: np.ndarray) -> np.ndarray:
    """Cholesky factors of matrices that are well conditioned apart from their variances of 0."""
    variances, eye = covariances.diagonal(0, 1, 2), np.eye(covariances.shape[1])
    if np.count_nonzero(covariances) == np.count_nonzero(variances):
        return np.sqrt(variances)[..., None] * eye
    is_zero = (variances == 0)[..., None]
    _require(~is_nearly_singular(covariances) & ~(is_zero * covariances).any())
    return np.linalg.cholesky(covariances + is_zero * eye) * ~is_zero


def _substitute(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve a lower triangular system. Reversed it is upper triangular, and so LU does not pivot."""
    return np.linalg.solve(lower[::-1, ::-1], right[::-1])[::-1]


class _Block:
    """The forward pass over `steps`, from the memory `before` them to that `after`."""

    def __init__(self, system: System, steps: Steps, before: Memory, rng: np.random.Generator) -> None:
        (count, p), old, self._rng = steps.offsets.shape, system.memory, rng
        self.new = new = count * p
        self.own = own = np.arange(new).reshape(count, p)[::-1]
        self.index, self.state = np.empty((count, p + old), int), new + np.arange(old)
        """[step, v]: which of the block's scalars is scalar v of that step's (slice, memory)."""
        kept = np.array(system.sources(system.state[:old]))
        for line, slice_ in zip(self.index, own, strict=True):
            line[:p], line[p:] = slice_, self.state
            self.state = line[kept]
        sizes = np.abs(steps.weights)
        _require((sizes == 0) | ((sizes > _SMALLEST) & (sizes < 1 / _SMALLEST)))
        weights, prior = np.zeros((new, new + old)), np.zeros((new + old, new + old + 1))
        weights[own[:, :, None], self.index[:, None]] = steps.weights
        prior[own[:, :, None], own[:, None]], prior[own, -1] = _roots(steps.noise), steps.offsets
        prior[new:, new:-1], prior[new:, -1] = before.loading, before.mean[:, 0]
        prior[:new] += weights[:, new:] @ prior[new:]
        self.response = response = np.eye(new + old)
        """[x, v]: the effect on scalar x of a unit shift in scalar v."""
        solved = np.linalg.solve(
            response[:new, :new] - weights[:, :new], np.hstack([prior[:new], response[:new, :new]])
        )
        prior[:new], response[:new, :new] = solved[:, :-new], solved[:, -new:]
        response[:new, new:] = response[:new, :new] @ weights[:, new:]
        loading, mean = prior[:, :-1], prior[:, -1]
        _require((largest := np.abs(loading).max(axis=1)) < 1 / _SMALLEST)
        # A loading near underflow counts as rounding, so it matters only if later steps magnify it.
        floor = (largest > 0) * (2**53 * _SMALLEST)
        self.sizes = np.sqrt(np.einsum("ij,ij->i", loading, loading)) + np.abs(mean) + floor

        known = np.append(np.empty(new), before.known)
        known[own] = np.where(steps.weights.any(axis=2) | steps.noise.any(axis=2), np.nan, steps.offsets)
        seen = own[:, system.sources(system.observed)]
        is_news = ~np.isnan(steps.observed) & (steps.observed != known[seen])
        self.seen, self.counts = seen[is_news], is_news.sum(axis=1).cumsum()
        known[self.seen], m = steps.observed[is_news], len(self.seen)

        rotation, triangle = np.linalg.qr(loading[np.append(self.seen, self.state)].T, "complete")
        self.factor, self.gain, self.earlier = triangle[:m, :m].T, triangle[:m, m:].T, rotation[new:]
        terms = np.square(self.sizes)
        terms[:new] += np.square(weights) @ terms
        terms[own] += np.square(steps.offset_sizes)
        shifts = self._shifts(np.sqrt(terms))
        shifts[new:] += before.mean
        mean = np.column_stack([mean, response @ shifts[:, 1:]])
        self._prior, self._rotation = Memory(mean, loading, known), rotation
        misses = self._shifts(self.sizes[self.seen] + np.abs(known[self.seen])) - mean[self.seen]
        misses[:, 0] += known[self.seen]
        self.innovations = _substitute(self.factor, misses)
        _require(np.abs(self.innovations[:, 1:]) < _MOST_OFF)
        squares, sds = np.square(self.innovations[:, 0]).sum(), np.abs(self.factor.diagonal())
        self.loglik = -np.log(sds).sum() - (squares + m * np.log(2 * np.pi)) / 2
        self.after = self.given(self.state, self.gain @ self.innovations, triangle[m : m + old, m:].T)

    def _shifts(self, sizes: np.ndarray) -> np.ndarray:
        """A mean of 0, with probes of these sizes."""
        shifts = sizes[..., None] * self._rng.standard_normal((*sizes.shape, 1 + _PROBES))
        shifts[..., 0] = 0
        return shifts

    def rotated(self, scalars: np.ndarray | slice) -> np.ndarray:
        """The loadings of these scalars on the rotated parts."""
        loading = self._prior.loading[scalars]
        return (loading.reshape(-1, loading.shape[-1]) @ self._rotation).reshape(loading.shape)

    def given(self, scalars: np.ndarray, correction: np.ndarray, loading: np.ndarray) -> Memory:
        """These scalars, given data that corrects their means by so much and leaves this loading."""
        mean = self._prior.mean[scalars] + correction + self._shifts(self.sizes[scalars])
        is_known = ~np.isnan(known := self._prior.known[scalars])
        mean[is_known] = known[is_known, None] * (np.arange(1 + _PROBES) == 0)
        return Memory(mean, loading * ~is_known[..., None], known)


class BlockedFilter:
    """The recursions for one sequence, `size` steps at a time. They raise `InDoubt` or `LinAlgError`."""

    def __init__(self, system: System, steps: Steps, start: Sequence[np.ndarray], size: int) -> None:
        self._system, self._steps, self._start, self._size = system, steps, start, size
        self.loglik, self._surprise = 0.0, 1.0

    def forward(self) -> Iterator[_Block]:
        """Each block in turn, which is then added to `loglik`."""
        (mean, covariance), rng = self._start, np.random.default_rng(0)
        known = np.where(covariance.diagonal() == 0, mean, np.nan)
        memory = Memory(np.pad(mean[:, None], [(0, 0), (0, _PROBES)]), _roots(covariance[None])[0], known)
        for first in range(0, len(self._steps.offsets), self._size):
            steps = Steps(*(each[first : first + self._size] for each in self._steps))
            memory = (block := _Block(self._system, steps, memory, rng)).after
            self.loglik += block.loglik
            self._surprise = np.abs(block.innovations[:, 0]).max(initial=self._surprise)
            _require(np.isfinite(self.loglik) & np.isfinite(memory.mean))
            yield block

    def _moments(self, found: Memory) -> tuple[np.ndarray, np.ndarray]:
        covariance = found.loading @ found.loading.swapaxes(1, 2)
        mean, error, sd = (
            found.mean[..., 0],
            np.abs(found.mean[..., 1:]).max(axis=2),
            np.sqrt(covariance.diagonal(0, 1, 2)),
        )
        # An error in a loading moves the mean by as many times as the part is large.
        _require((error <= _MOST_OFF * sd) & (error * self._surprise <= _MOST_OFF * (sd + np.abs(mean))))
        return mean, (covariance + covariance.swapaxes(1, 2)) / 2

    def filtered(self, wanted: Sequence[list[int]]) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
        """For each block, the means and covariances of each of `wanted`, which index (slice, memory)."""

        def moments(block: _Block, scalars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            loading = block.rotated(scalars)
            is_past = np.arange(loading.shape[2]) < block.counts[:, None, None]
            correction = (loading * is_past)[..., : len(block.seen)] @ block.innovations
            return self._moments(block.given(scalars, correction, loading * ~is_past))

        return ([moments(block, block.index[:, each]) for each in wanted] for block in self.forward())

    def _backward(self) -> Iterator[tuple[_Block, np.ndarray]]:
        """Each block, last first, with the smoothed means of its innovations and its next memory's parts."""
        later = np.zeros((self._system.memory, 1 + _PROBES))
        for block in reversed(list(self.forward())):
            yield block, (parts := np.vstack([block.innovations, later]))
            later = block.earlier[:, : len(parts)] @ parts

    def smoothed(self, wanted: Sequence[list[int]], key: int, count: int) -> list[list[Any]]:
        """As `filtered`, given all the data. With a `count`, so many sampled paths replace the means."""
        found, root, rng = [], np.eye(self._system.memory), np.random.default_rng(key)
        drawn = rng.standard_normal((len(root), count))

        def left(loading: np.ndarray) -> np.ndarray:
            """What the data leaves unknown of a loading on the rotated parts."""
            return np.concatenate([loading[..., m:stop] @ root, loading[..., stop:]], axis=-1)

        for block, parts in self._backward():
            m, stop, moments = len(block.seen), len(parts), []
            drawn = np.vstack([drawn, rng.standard_normal((len(block.sizes) - stop, count))])
            for scalars in (block.index[:, each] for each in wanted):
                loading = block.rotated(scalars)
                given = block.given(scalars, loading[..., :stop] @ parts, left(loading))
                mean, covariance = self._moments(given)
                if count:
                    mean = (mean[..., None] + np.isnan(given.known)[..., None] * loading[..., m:] @ drawn).mT
                moments.append((mean, covariance))
            found.append(moments)
            root, drawn = _triangle(left(block.earlier).T).T, block.earlier[:, m:] @ drawn
        return found[::-1]

    def gradients(self) -> list[np.ndarray]:
        """In each step's offsets, weights and noise, and the start's mean and covariance; see `gradient`."""
        old, found = self._system.memory, []
        # The memory's score, a root of its variance, and its covariance with the memory's parts.
        score, root, link = np.zeros(old), np.zeros((0, old)), np.zeros((old, old))
        for block, parts in self._backward():
            own, new, response = block.own, block.new, block.response
            on_observed = _substitute(block.factor, response[block.seen])
            on_state = response[block.state] - block.gain @ on_observed
            scores = block.innovations[:, 0] @ on_observed + score @ on_state
            roots, links = (
                np.vstack([on_observed, root @ on_state]).T,
                np.hstack([on_observed.T, on_state.T @ link]),
            )
            loading = block.rotated(slice(None))[:, : len(parts)]
            mean = block.given(np.arange(new + old), loading @ parts, loading).mean[:, 0]
            weights = (np.outer(scores[:new], mean) - links[:new] @ loading.T)[
                own[:, :, None], block.index[:, None]
            ]
            noise = scores[own][:, :, None] * scores[own][:, None] - roots[own] @ roots[own].swapaxes(1, 2)
            found.append((scores[own], weights, noise / 2))
            score, root = scores[new:], _triangle(roots[new:].T)
            link = links[new:] @ block.earlier[:, : len(parts)].T
        by_step = map(np.concatenate, zip(*found[::-1], strict=True))
        gradients = [*by_step, score, (np.outer(score, score) - root.T @ root) / 2]
        _require(np.isfinite([each.sum() for each in gradients]))
        return gradients
