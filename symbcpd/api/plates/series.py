"""A dynamic model with plates. Its questions go to the ground network, which is dynamic too."""

from typing import Any

import numpy as np

from symbcpd.api.model import Model
from symbcpd.api.plates.results import MemberMarginal, MemberMoments
from symbcpd.api.plates.sampling import label_column
from symbcpd.api.results import Posterior
from symbcpd.errors import Error
from symbcpd.formats.headers import SEQUENCE
from symbcpd.formats.output import ColumnGroup
from symbcpd.formats.plates.series import spelled
from symbcpd.network.graph import Network
from symbcpd.network.plates.grounding import ground_names
from symbcpd.network.plates.structure import TOP, Population


class PlatePosterior(Posterior):
    """A ground network's `Posterior`, in which a class's name also gives all its members, after the steps."""

    _population: Population
    _are_apart: bool

    @classmethod
    def of(cls, ground: Posterior, population: Population, are_apart: bool) -> "PlatePosterior":
        found = cls.__new__(cls)
        vars(found).update(vars(ground), _population=population, _are_apart=are_apart)
        return found

    def _by_step(self) -> Any:
        return {name: Posterior.__getitem__(self, name) for name in self}

    def columns(self) -> list[ColumnGroup]:
        """Members that ran as sequences are listed under their plate's name."""
        found = super().columns()
        if self._are_apart and self._population.columns:
            found[0] = [self._population.plates.home[next(iter(self._population.columns))]], found[0][1]
        return found

    def __getitem__(self, name: str) -> Any:
        population = self._population
        if not (isinstance(name, str) and population.plates.home.get(name)):
            return super().__getitem__(name)
        members = population.labels[population.plates.home[name]]
        if self._are_apart:
            parts = [super().__getitem__(name)]
        else:
            pairs = zip(members, ground_names(population, name), strict=True)
            if not (hidden := {label: self[each] for label, each in pairs if each in self}):
                return super().__getitem__(name)
            members, parts = list(hidden), list(hidden.values())

        def stacked(key: str) -> Any:
            if any(getattr(each, key) is None for each in parts):
                return None
            whole = np.concatenate([getattr(each, key) for each in parts])
            return whole.reshape(len(members), -1, *whole.shape[1:]).swapaxes(0, 1)

        if states := getattr(parts[0], "states", None):
            return MemberMarginal(states, stacked("probabilities"), stacked("stderr"), list(members))
        return MemberMoments(stacked("mean"), stacked("cov"), stderr=stacked("stderr"), members=list(members))


def are_apart(network: Network) -> bool:
    """Whether all nodes are in one plate and its members share none, so that each is just a sequence."""
    plates = network.plates
    homes = {plates.home[name] for name in plates.classes["nodes"]}
    return len(homes) == 1 and TOP not in homes and not plates.own_values


def as_sequences(network: Network, population: Population, wide: Any) -> dict[Any, np.ndarray]:
    """The data of members that `are_apart`, for the network of the classes."""
    plate = population.plates.home[next(iter(network.nodes))]
    grounds = {each for name in population.columns for each in ground_names(population, name)}
    count, steps = population.size(plate), len(next(iter(wide.values())))
    table = {SEQUENCE: np.repeat(label_column(population, plate), steps)}
    table |= {header: np.tile(column, count) for header, column in wide.items() if header not in grounds}
    return table | {name: spelled(network.nodes[name], column) for name, column in population.columns.items()}


def sample(
    network: Network, population: Population, ground: Model, wide: Any, steps: int, options: Any
) -> dict[str, np.ndarray]:
    """One long table, with a row for each step of each member of the plate that leads to all others."""
    plates = population.plates
    lowest = max(plates.plates, key=plates.depth)
    if not all(plates.reaches(lowest, each) for each in plates.plates):
        raise Error("no plate leads to all others, so one table cannot hold a sample. Sample `unroll(data)`.")
    is_supplied = any(
        network.nodes[name].input or network.nodes[name].initial == "given" for name in population.columns
    )
    drawn = ground.sample(steps, inputs=wide if is_supplied else None, **options)
    table = {
        key: np.repeat(label_column(population, key)[population.of(lowest, key)], steps)
        for key in plates.plates
    }
    table["step"] = np.tile(np.arange(steps), population.size(lowest))
    for name in (name for name in plates.classes["nodes"] if name not in plates.aggregates):
        names = ground_names(population, name)
        table[name] = np.concatenate([drawn[names[at]] for at in population.of(lowest, plates.home[name])])
    return table
