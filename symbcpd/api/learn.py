"""`learn`: a network's structure from data."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

from symbcpd.api.arguments import checked, whole
from symbcpd.api.display import Displayed
from symbcpd.api.model import Model
from symbcpd.errors import Error, ModelWarning
from symbcpd.formats.schema import read_without_model
from symbcpd.learning.structure.counts import Score
from symbcpd.learning.structure.hidden import BLOCKS, with_hidden
from symbcpd.learning.structure.learner import StructureOptions
from symbcpd.learning.structure.structural_em import structure_of
from symbcpd.progress import waiting
from symbcpd.report.document import Block, DocumentTable, Items, Paragraph

Arcs = Iterable[Sequence[str]]


@dataclass(frozen=True)
class Learned(Displayed):
    """The best network that the search found; no search can promise the best there is."""

    model: Model
    """The network, with its CPDs estimated."""
    score: float
    """In nats, and higher is better. With missing values or hidden nodes, it is that of imputed data."""
    criterion: str
    """The name of the score."""
    hidden: tuple[str, ...] = ()
    """The hidden nodes that were added."""
    notes: tuple[str, ...] = ()
    """A remark on each column that is an exact function of others."""
    guarantee = "estimated"

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """Each (parent, child)."""
        return tuple((parent, name) for name in self.model for parent in self.model[name].parents)

    def fields(self) -> dict[str, Any]:
        names = ("edges", "hidden", "score", "criterion", "guarantee", "notes")
        return {name: getattr(self, name) for name in names}

    def blocks(self) -> list[Block]:
        rows = [[name, ", ".join(self.model[name].parents)] for name in self.model]
        summary = f"Arcs: {len(self.edges)}. Score ({self.criterion}): {self.score:.10g}."
        notes = [Items(self.notes)] if self.notes else []
        return [Paragraph(summary), *notes, DocumentTable(["Node", "Parents"], rows)]


@checked
def learn(
    data: Any,
    lengths: Any = None,
    *,
    nodes: Iterable[str] | None = None,
    states: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    score: Score = "bic",
    required: Arcs = (),
    forbidden: Arcs = (),
    max_parents: int | None = None,
    prior: float = 1.0,
    restarts: int = 16,
    hidden: int = 0,
    held_out: float = 0.25,
    seed: int = 0,
    executor: Any = None,
) -> Learned:
    """A network over the columns of `data`, or over `nodes`: its arcs by hill climbing, and its CPDs.

    Labels and a few whole numbers make a finite node, and other numbers a linear Gaussian one, unless
    `states` gives a column's states, or None. A `dynamic` model also has arcs from the previous step; that is
    the default if the data has sequences. `score` is "bic", "bdeu" or "heldout". `required` and `forbidden`
    list (parent, child) pairs. `prior` is the equivalent sample size of each table's Dirichlet prior.
    Up to `hidden` new finite nodes are kept, if they improve BIC and the likelihood of a `held_out` share.

    >>> wet = ["yes"] * 30 + ["no"] * 30
    >>> learn({"Rain": wet, "Wet": wet, "Coin": ["h", "t"] * 30}, forbidden=[("Wet", "Rain")]).edges
    (('Rain', 'Wet'),)
    """
    if score not in get_args(Score):
        raise Error(f"there is no score {score!r:.40}. Choose from {', '.join(map(repr, get_args(Score)))}.")
    if not isinstance(prior, Real) or not 0 <= float(prior) < math.inf or (not prior and score != "bic"):
        raise Error(f"`prior` is {prior!r:.40}. Give a positive number; with BIC it may be 0.")
    if not isinstance(held_out, Real) or not (held_out == 0 or 1 / BLOCKS <= float(held_out) <= 0.5):
        raise Error(f"`held_out` is {held_out!r:.40}. Give a share from {1 / BLOCKS} to 0.5, or 0.")
    if not isinstance(states, Mapping | None):
        raise Error(f"`states` is {states!r:.40}. Give a mapping from column to its states, or to None.")
    names = None if nodes is None else [nodes] if isinstance(nodes, str) else list(nodes)
    variables, rows = read_without_model(data, lengths, names, states or {}, dynamic)
    any_parents = 2 * len(variables) + 2 * whole(hidden, "hidden", 0)
    options = StructureOptions(
        dynamic=bool(lengths is not None or rows.labels is not None if dynamic is None else dynamic),
        score=score,
        required=_arcs(required, "required"),
        forbidden=_arcs(forbidden, "forbidden"),
        max_parents=any_parents if max_parents is None else whole(max_parents, "max_parents", 0),
        prior=float(prior),
        restarts=whole(restarts, "restarts", 0),
        seed=whole(seed, "seed", 0),
        executor=executor,
    )
    with waiting("Learning"):
        if hidden:
            found = with_hidden(variables, rows, options, int(hidden), float(held_out))
        else:
            found = structure_of(variables, rows, options)
    model = Model(found.layout)
    notes = tuple(_fixed_note(name, model[name].parents) for name in found.fixed)
    for note in notes:
        warnings.warn(note, ModelWarning, stacklevel=3)
    return Learned(model, found.score, score, model.nodes[len(variables) :], notes)


def _fixed_note(name: str, parents: Sequence[str]) -> str:
    causes = ", ".join(map(repr, parents)) or "its own other elements"
    return (
        f"Column {name!r} is fixed by {causes}, in some rows or all, so the likelihood has no maximum. Its "
        "sd there is held at a floor of about 3e-6 of its spread. Leave it out with `nodes` if redundant."
    )


def _arcs(given: Any, name: str) -> tuple[tuple[str, str], ...]:
    arcs = list(given) if isinstance(given, Iterable) else [given]
    for arc in arcs:
        if not isinstance(arc, tuple | list) or len(arc) != 2 or not all(isinstance(end, str) for end in arc):
            raise Error(f"`{name}` holds {arc!r:.80}. Give a list of (parent, child) pairs of names.")
    return tuple((parent, child) for parent, child in arcs)
