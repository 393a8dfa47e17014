"""What a fit derives from the model and the form of the data. Refits, as in a bootstrap, derive it once."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.parameter_map import ParameterMap
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.wide_gaussians import SMALL_DATA
from symbcpd.learning.em.likelihood import Likelihood
from symbcpd.learning.em.m_step import MStep
from symbcpd.learning.optimise.kinks import Kinks
from symbcpd.learning.parameters.regressions import Regression, regressions_of
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.observations import Observations


class Derivation(NamedTuple):
    """Fits share this, and so none may change it."""

    regressions: list[Regression]
    likelihood: Likelihood
    kinks: Kinks
    m_step: MStep | None
    map: ParameterMap
    """It has all the positions that the others read."""


@dataclass(frozen=True)
class _Question:
    """A cache key. `form` holds all that the derivation reads of the last three fields."""

    form: Hashable
    ragged: frozenset[str]
    settings: Settings
    uses_em: bool
    space: ParameterSpace = field(compare=False)
    start: np.ndarray = field(compare=False)
    data: Observations = field(compare=False)


def derivation(
    space: ParameterSpace,
    start: np.ndarray,
    data: Observations,
    ragged: frozenset[str],
    settings: Settings,
    uses_em: bool,
) -> Derivation:
    """`ragged` names the vectors of which some steps lack only a part."""
    columns = tuple(data.columns), data.incomplete, data.rows <= SMALL_DATA
    form = space.model, space.bounded.tobytes(), start.tobytes(), columns
    return _derived(_Question(form, ragged, settings, uses_em, space, start, data.form()))


@lru_cache(maxsize=4)
def _derived(question: _Question) -> Derivation:
    space = question.space.copy()
    regressions = regressions_of(space, {*question.ragged})
    designs = [each.design for each in regressions]
    likelihood = Likelihood(space, question.start, question.data, designs, question.settings)
    m_step = MStep(space, regressions, likelihood.stationary) if question.uses_em else None
    return Derivation(regressions, likelihood, Kinks(space), m_step, space.map)
