"""Structural EM (Friedman): impute unknown values by exact posterior draws, learn from those, and repeat."""

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.kalman.method import KalmanMethod
from symbcpd.inference.kalman.recognition import divide
from symbcpd.learning.structure.complete_data import CompleteData, Variables
from symbcpd.learning.structure.learner import Structure, StructureOptions, from_complete, layout_of
from symbcpd.network.layout import Layout
from symbcpd.network.observations import Observations
from symbcpd.network.reading import read_network
from symbcpd.progress import tracked

_STEPS_IN_A_ROUND = 12
# The draws of all cases number about this many, which keeps their noise below that of the data.
_DRAWN_ROWS, _MAX_COPIES, _MIN_COPIES = 50_000, 16, 2
_GAIN_WORTH_A_ROUND = 1.0


def structure_of(variables: Variables, data: Observations, options: StructureOptions) -> Structure:
    """The best structure found over the observed variables, which may have missing values."""
    filled = hot_deck_imputed(data, np.random.default_rng(options.seed))
    found = from_complete(CompleteData(variables, filled, options.dynamic), options, None)
    return structural_em(variables, data, options, found) if data.incomplete else found


def hot_deck_imputed(data: Observations, generator: np.random.Generator) -> Observations:
    """The data, with each missing value replaced by a random observed value from its column."""
    columns = dict(data.columns)
    for name in (name for name in data.columns if name in data.incomplete):
        columns[name] = columns[name].copy()
        if is_missing(columns[name]).all(axis=0).any():
            raise DataError(f"column {name!r} has too few values to learn from. Leave it out with `nodes`.")
        for element in columns[name].reshape(data.rows, -1).T:
            holes = is_missing(element)
            element[holes] = generator.choice(element[~holes], holes.sum())
    return Observations(columns, data.lengths)


def structural_em(
    variables: Variables, data: Observations, options: StructureOptions, found: Structure, rounds: int = 5
) -> Structure:
    """Improve on `found`. Each round takes some EM steps on the CPDs and then searches for arcs."""
    generator = np.random.default_rng(options.seed)
    copies = min(max(_DRAWN_ROWS // data.rows, _MIN_COPIES), _MAX_COPIES)
    imputations = _Imputations(variables, data, copies, generator)
    for _ in tracked(range(rounds), "Structural EM", rounds):
        cases = CompleteData(variables, imputations.draw(found.layout), options.dynamic, copies)
        for _ in range(_STEPS_IN_A_ROUND):
            layout = layout_of(cases, found.arcs, options.prior)[0]
            cases = CompleteData(variables, imputations.draw(layout), options.dynamic, copies)
        found = from_complete(cases, options, found.arcs)
        if found.gain < _GAIN_WORTH_A_ROUND:
            break
    return found


def method_for(layout: Layout, data: Observations) -> FiniteMethod | KalmanMethod:
    """An exact engine that draws the missing values of `data` under this model."""
    network, observed = read_network(layout), tuple(data.columns)
    if continuous := {name for name in data.incomplete if not network.nodes[name].states}:
        # A missing value that nothing reads would otherwise be skipped, and not drawn.
        division = divide(network, observed, data.incomplete).with_random(continuous)
        return KalmanMethod(division, data.incomplete, Settings(), False)
    return FiniteMethod(network, observed, Settings())


class _Imputations:
    """Draws completed data. If finite and continuous values are both unknown, it alternates (Gibbs)."""

    def __init__(
        self, variables: Variables, data: Observations, copies: int, generator: np.random.Generator
    ) -> None:
        self._data, self._copies, self._generator = data, copies, generator
        whole = data.columns.keys() - data.incomplete
        finite = {each.name for each in variables if each.states and each.name not in whole}
        self._kinds = finite, set(data.incomplete) - finite
        if all(self._kinds):
            self._tiled = _tiled(data, copies)
            self._last = hot_deck_imputed(self._tiled, generator)

    def draw(self, layout: Layout) -> Observations:
        if not all(self._kinds):
            return self._completed(layout, self._data, self._copies)
        for names in self._kinds:
            incomplete = self._tiled.incomplete & names
            columns = {
                name: self._tiled.columns[name] if name in incomplete else column
                for name, column in self._last.columns.items()
                if name in incomplete or name not in names
            }
            reopened = Observations(columns, self._last.lengths, incomplete)
            self._last = self._completed(layout, reopened, 1)
        return self._last

    def _completed(self, layout: Layout, data: Observations, copies: int) -> Observations:
        drawn = method_for(layout, data).sample_paths(data, copies, int(self._generator.integers(2**52)))
        columns = {name: np.concatenate(np.swapaxes(draws, 0, 1)) for name, draws in drawn.nodes.items()}
        tiled = _tiled(data, copies)
        return Observations({**tiled.columns, **columns}, tiled.lengths)


def _tiled(data: Observations, copies: int) -> Observations:
    columns = {name: np.concatenate([column] * copies) for name, column in data.columns.items()}
    return Observations(columns, np.tile(data.lengths, copies), data.incomplete)
