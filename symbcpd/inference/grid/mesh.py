"""Meshes: panels on the real line, each with the 15 nodes of the Gauss-Kronrod rule."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from symbcpd.caching import cached_property

ORDER = 15


def _gauss_kronrod() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On (-1, 1): the nodes, Kronrod's weights, and those of Gauss's rule on every other node."""
    gauss, weights = legendre.leggauss(ORDER // 2)
    x, w = legendre.leggauss(ORDER + 1)
    basis = legendre.legvander(x, len(gauss) + 1)
    # The added nodes are the roots of Stieltjes' polynomial, which is orthogonal under the weight P_7.
    products = (basis[:, :-1].T * w * basis[:, -2]) @ basis
    added = legendre.legroots(np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1))
    nodes, embedded = np.sort(np.append(gauss, added)), np.zeros(ORDER)
    embedded[1::2] = weights / 2
    return nodes, np.linalg.inv(legendre.legvander(nodes, ORDER - 1))[0], embedded


_NODES, _KRONROD, _GAUSS = _gauss_kronrod()
_SERIES = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1)) / _KRONROD
NULL_RULES = np.stack([1 - _GAUSS / _KRONROD, _SERIES[-2] / 4], axis=1)
"""Maps a panel's masses to two estimates of its error. One is even and one odd, so both seldom vanish."""
AT_EDGES = (legendre.legvander(np.array([-1.0, 1.0]), ORDER - 1) @ _SERIES * _KRONROD).T
"""Extrapolates from the values at a panel's nodes to those at its two edges."""
LEGENDRE = (_SERIES * _KRONROD)[[2, -2, -1]].T
"""Maps the values at a panel's nodes to their Legendre coefficients of degrees 2, 13 and 14."""
MARGIN = (1 + _NODES[0]) / 2
"""The share of a panel that lies beyond its last node."""
with np.errstate(divide="ignore"):
    _LOG_WEIGHTS = np.log([_KRONROD, _GAUSS, _KRONROD])


@dataclass(frozen=True, eq=False)
class Mesh:
    """Panels from `lo` to `hi`, in order but not always touching. A count's each hold 15 integers."""

    lo: np.ndarray
    hi: np.ndarray
    support: tuple[float, float]
    is_count: bool = False

    def __len__(self) -> int:
        return len(self.lo)

    @cached_property
    def widths(self) -> np.ndarray:
        return self.hi - self.lo

    @cached_property
    def nodes(self) -> np.ndarray:
        offsets = np.arange(ORDER) if self.is_count else self.widths[:, None] * (1 + _NODES) / 2
        return (self.lo[:, None] + offsets).ravel()

    @cached_property
    def log_weights(self) -> np.ndarray:
        """The logs of the quadrature weights, with a row for each of `tables.RULES`."""
        if self.is_count:
            return np.zeros((len(_LOG_WEIGHTS), len(self.nodes)))
        return (_LOG_WEIGHTS[:, None] + np.log(self.widths)[:, None]).reshape(len(_LOG_WEIGHTS), -1)

    @cached_property
    def joined(self) -> np.ndarray:
        """Whether each panel but the last touches the next."""
        return self.hi[:-1] >= self.lo[1:]

    @cached_property
    def open_ends(self) -> np.ndarray:
        """(panels, 2): whether values that the mesh leaves out lie just below a panel, and just above."""
        ends = np.stack([self.lo > self.support[0], self.hi < self.support[1] + self.is_count], axis=1)
        ends[1:, 0] &= ~self.joined
        ends[:-1, 1] &= ~self.joined
        return ends

    @cached_property
    def beyond(self) -> np.ndarray:
        """Weights on the nodes' terms that estimate those of one more panel toward each infinite end."""
        weights = np.zeros(len(self.nodes))
        weights[[0, -1]] = np.isinf(self.support) * (ORDER if self.is_count else 1 / _KRONROD[0])
        return weights

    @cached_property
    def divisible(self) -> np.ndarray:
        """The panels whose parts would still have distinct nodes."""
        return (self.widths > 2.0**-36 * np.abs(self.lo) + 1e-250) & (not self.is_count)

    def changed(self, parts: np.ndarray, grown: np.ndarray) -> "Mesh":
        """With each panel in so many `parts`, or dropped for 0, and with new ones at the `grown` ends."""
        owner = np.repeat(np.arange(len(self)), parts)
        place = np.arange(len(owner)) - np.repeat(np.cumsum(parts) - parts, parts)
        lo, step = self.lo[owner], self.widths[owner] / parts[owner]
        lows = [lo + step * place]
        highs = [np.where(place + 1 == parts[owner], self.hi[owner], lo + step * (place + 1))]
        floor, ceiling = np.append(self.support[0], self.hi[:-1]), np.append(self.lo[1:], self.support[1])
        for at, side in np.argwhere(grown):
            reach = self.widths[at] * (np.arange(5) if self.is_count else np.array([0, 1, 3]))
            if side:
                edges = np.minimum(self.hi[at] + reach, ceiling[at] if at + 1 < len(self) else np.inf)
                edges = edges if self.is_count else np.minimum(edges, ceiling[at])
                if at + 1 < len(self):
                    floor[at + 1] = edges[-1]
            else:
                edges = np.maximum(self.lo[at] - reach[::-1], floor[at])
            lows.append(edges[:-1])
            highs.append(edges[1:])
        lo, hi = np.concatenate(lows), np.concatenate(highs)
        order = np.argsort(lo)
        order = order[(hi > lo)[order]]
        return Mesh(lo[order], hi[order], self.support, self.is_count)


def covering(edges: np.ndarray, support: tuple[float, float]) -> Mesh:
    """The panels between these edges, as far as they lie in the support."""
    edges = np.unique(np.clip(edges, *support))
    return Mesh(edges[:-1], edges[1:], support)


def counting(least: float, most: float, support: tuple[float, float]) -> Mesh:
    """A count's mesh: whole panels that cover the integers from `least` to `most`."""
    lo = ORDER * np.arange(max(least, support[0]) // ORDER, min(most, support[1]) // ORDER + 1)
    return Mesh(lo, lo + ORDER, support, True)
