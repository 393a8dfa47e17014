"""What a query of a model with plates gives back."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symbcpd.api.display import Tabular, frame, node_columns
from symbcpd.api.results import Marginal, Moments, NoResult
from symbcpd.formats.output import ColumnGroup
from symbcpd.network.observations import Observations
from symbcpd.network.plates.structure import Population
from symbcpd.symbolic.reader import suggestion


@dataclass(frozen=True, eq=False)
class MemberMoments(Moments):
    """The `Moments` of a node in a plate, with an axis of members: the first, or else after the steps."""

    members: list[Hashable] = field(default_factory=list, kw_only=True)
    """Their labels."""

    def at(self, index: int) -> Any:
        """The posterior of one member; in a dynamic model, of all members at one step."""
        return Moments(self.mean, self.cov, stderr=self.stderr, is_gaussian=self.is_gaussian).at(index)

    def fields(self) -> dict[str, Any]:
        return {"members": self.members} | super().fields()


class MemberMarginal(Marginal):
    """The `Marginal` of a node in a plate, with a row for each member."""

    members: list[Hashable]
    """Their labels."""

    def __init__(self, states: Any, probabilities: np.ndarray, stderr: Any, members: list[Hashable]) -> None:
        super().__init__(states, probabilities, stderr)
        self.__dict__["members"] = members


class PlateBeliefs(Tabular):
    """What `query` returns in a model with plates: by node, the posterior of each member."""

    def __init__(self, population: Population, nodes: Mapping[str, Any], loglik: Any, method: str) -> None:
        self._population, self._nodes = population, nodes
        self._data = Observations({}, np.ones(1, np.int64))
        self.loglik = loglik
        """log p(evidence)."""
        self.guarantee = getattr(loglik, "guarantee", "exact")
        """Either "exact" or "estimated"."""
        self.method = method
        """The name of the algorithm that ran."""
        self.observed = tuple(population.columns)
        """The nodes that were taken from the data."""

    def __getitem__(self, name: str) -> Any:
        if name not in self._nodes:
            raise NoResult(
                f"there is no result for {name!r:.80}.{suggestion(str(name), self)} "
                f"There is one for: {', '.join(self):.200}."
            )
        found = self._nodes[name]
        return found if self._population.plates.home[name] else found.at(0)

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def _by_step(self) -> Mapping[str, Any]:
        return self._nodes

    def columns(self) -> list[ColumnGroup]:
        """A row for each member of each plate that is asked about, empty in the other plates' columns."""
        population, home = self._population, self._population.plates.home
        plates = list(dict.fromkeys(home[name] for name in self))
        owners = np.repeat(np.arange(len(plates)), [population.size(plate) for plate in plates])

        def spread(plate: str, values: np.ndarray, blank: Any) -> np.ndarray:
            found = np.full((len(owners), *values.shape[1:]), blank, values.dtype)
            found[owners == plates.index(plate)] = values
            return found

        found: list[ColumnGroup] = [
            ([plate], spread(plate, np.array(population.labels[plate], object), ""))
            for plate in plates
            if plate
        ]
        for name, posterior in self._nodes.items():
            found += [
                (headers, spread(home[name], each, np.nan))
                for headers, each in node_columns({name: posterior})
            ]
        return found

    def to_pandas(self) -> Any:
        """A frame with the columns of the command line's CSV."""
        return frame(dict(self._named_columns()), None)

    def __repr__(self) -> str:
        given = f" given {', '.join(self.observed):.200}" if self.observed else ""
        return f"<Beliefs of {', '.join(self):.200}{given}: {self.guarantee}, by {self.method}>"
