"""What `unify` returns for a whole network."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.api.arguments import Names, checked, names_of
from symbcpd.api.model import Model
from symbcpd.api.ucpd import UnifiedDensity, Width
from symbcpd.caching import cached_property
from symbcpd.divergence.result import DEFAULT_SECONDS, Divergence, PrecisionRequest
from symbcpd.errors import DataError, Error, located
from symbcpd.inference.unified.posterior import PosteriorError, posterior_error
from symbcpd.network.graph import STEP, Network
from symbcpd.network.observations import Observations
from symbcpd.progress import waiting
from symbcpd.symbolic.numbers import symbolic
from symbcpd.ucpd.construction import unify
from symbcpd.ucpd.whole import bound
from symbcpd.ucpd.whole.bound import PosteriorBound
from symbcpd.ucpd.whole.network import Unified

_AT_STEP = re.compile(r"(.*)\[(-1|\d{1,9})\]", re.DOTALL)


@checked
class UnifiedNetwork:
    """What `unify` returns without a node. `u[name]` is that node's `UnifiedDensity`.

    >>> import symbcpd as sc
    >>> sc.unify(sc.load("paper-4"), width=0.15).posterior_error("X", {"Y": -5}, digits=3).text
    '2.23e-10'
    """

    def __init__(self, original: Model, unified: Unified) -> None:
        self._unified = unified
        self.original = original
        """The model that was unified."""

    @property
    def width(self) -> Any:
        """The bumps' sd. Where they differ, a mapping from each node with bumps to its own `width`."""
        widths = {name: self[name].width for name, ucpd in self._unified.nodes.items() if ucpd.axes}
        distinct = {width for ucpd in self._unified.nodes.values() for width in ucpd.widths}
        return widths if len(distinct) > 1 else next(iter(distinct), None)

    @cached_property
    @waiting("Deriving")
    def model(self) -> Model:
        """An ordinary `Model`, with each CPD replaced by its UCPD at the states, normalised over the node."""
        from symbcpd.ucpd.whole.layout import unified_layout

        with located(self.original.network.source):
            return Model(unified_layout(self._unified, self.original.to_dict()), check_densities=False)

    @waiting("Integrating")
    def kl(
        self,
        digits: int = 30,
        *,
        steps: int | None = None,
        inputs: Any = None,
        certify: bool = False,
        seconds: float = DEFAULT_SECONDS,
    ) -> Divergence:
        """KL(model ‖ unified model) between the joint distributions, of so many `steps` if it is dynamic.

        `inputs` has the values of any inputs that it depends on, as the evidence of `posterior_error`.
        """
        from symbcpd.inference.unified.divergence import joint_divergence

        request = PrecisionRequest.of(digits, certify, seconds=seconds)
        findings, covered = self._findings(inputs)
        steps = covered if steps is None else steps
        families = self._unified.families(steps)
        if others := [name for name in findings if name not in families or families[name].ucpd]:
            raise DataError(f"{others[0]!r} is not an input in those steps. Leave it out of `inputs`.")
        findings |= self._step_numbers(steps)
        return joint_divergence(families, findings, partial(self._static, steps), request)

    @waiting("Inferring")
    def posterior_error(
        self, node: str, evidence: Any = None, digits: int = 30, *, seconds: float = DEFAULT_SECONDS
    ) -> PosteriorError:
        """The total variation between the posteriors of `node` in the model and in the unified model.

        `evidence` is one case, as for `query`. For a dynamic model it is a series, as for `smooth`, or it
        names steps as `unroll` does. Then `node` is one step, such as "Rain[2]", or else the worst of all.
        """
        request = PrecisionRequest.of(digits, seconds=seconds)
        findings, steps = self._findings(evidence)
        name, step = self._split(node)
        if not self.original.dynamic:
            names = [name]
        elif step is None:
            names, steps = [f"{name}[{each}]" for each in range(steps or 1)], steps or 1
        else:
            names, steps = [f"{name}[{step}]"], max(steps or 1, step + 1)
        families = self._unified.families(steps)
        if names[0] not in families:
            raise DataError(f"{name!r} has no `prior`, and so no step -1. Count the steps from 0.")
        findings |= self._step_numbers(steps)
        return posterior_error(families, names, findings, partial(self._static, steps), request)

    @waiting("Deriving")
    def posterior_bound(
        self, min_probability: Any = 0, *, observed: Names = None, steps: int | None = None
    ) -> PosteriorBound:
        """A proved bound on the error of every posterior, for all evidence of at least `min_probability`.

        That probability is the exponential of the evidence's `loglik`, and so a density if a continuous node
        is observed. `observed` lists exactly the nodes of the evidence; by default they may be any.
        """
        return bound.posterior_bound(self._unified, min_probability, self._observed(observed), steps)

    @waiting("Searching")
    def widest(
        self,
        max_kl: Any = None,
        *,
        max_error: Any = None,
        min_probability: Any = 0,
        observed: Names = None,
        steps: int | None = None,
    ) -> sp.Expr:
        """One width for all nodes that keeps `kl` within `max_kl`, and `posterior_bound` within `max_error`.

        Give either limit, or both. The result is a `Width` of five digits, or oo.
        """
        if max_error is None and (max_kl is None or min_probability or observed is not None):
            raise Error("there is no limit on a posterior's error. Give `max_error`, or `max_kl` alone.")
        network, found = self.original.network, []
        if max_error is not None:
            names = self._observed(observed)
            found.append(bound.widest_for_posteriors(network, max_error, min_probability, names, steps))
        if max_kl is not None:
            found.append(bound.widest_for_joint(network, max_kl, steps))
        width, over = min(each.width for each in found), "; ".join(each.over for each in found)
        return sp.oo if width is sp.oo else Width.of(width, over, found[-1].guarantee)

    def _observed(self, observed: Names) -> tuple[str, ...] | None:
        names, network = names_of(observed), self.original.network
        return None if names is None else tuple(dict.fromkeys(network.node(name).name for name in names))

    def _step_numbers(self, steps: Any) -> dict[str, sp.Expr]:
        """The input `t`, which no user supplies."""
        counts_steps = self.original.network.counts_steps
        return {f"{STEP}[{step}]": sp.Integer(step) for step in range(steps if counts_steps else 0)}

    def _static(self, steps: int | None) -> Network:
        return (self.original if steps is None else self.original.unroll(steps)).network

    def _split(self, name: Any) -> tuple[str, int | None]:
        """A node's name, and the step that is written after it."""
        network = self.original.network
        match = network.dynamic and str(name) not in network.nodes and _AT_STEP.fullmatch(str(name))
        return (network.node(match[1]).name, int(match[2])) if match else (network.node(name).name, None)

    def _findings(self, evidence: Any) -> tuple[dict[str, Any], int | None]:
        """Exact values by the names of the static or unrolled network, and the steps that they cover."""
        from symbcpd.formats.data import DataReader
        from symbcpd.formats.evidence import EvidenceReader

        model, steps = self.original, None
        if evidence is None or (isinstance(evidence, Mapping) and not evidence):
            return {}, None
        if model.dynamic:
            keys = evidence if isinstance(evidence, Mapping) else ()
            matches = [match for key in keys if (match := _AT_STEP.fullmatch(str(key)))]
            # Where X is a vector, a series may have a column "X[0]" for its first element.
            if not any(match[1] in model.nodes and not model[match[1]].size for match in matches):
                series = DataReader(model.network, None).read(evidence)
                if len(series.lengths) > 1:
                    raise DataError("the evidence holds several sequences. Give one at a time.")
                return dict(_values(series, "{}[{}]")), series.rows
            steps = max(1, *(int(match[2]) + 1 for match in matches))
        network = self._static(steps)
        cases = EvidenceReader(network, DataReader(network, None), None).read(evidence, None, False).cases
        if cases.rows > 1:
            raise DataError("the evidence holds several cases. Give one at a time.")
        return dict(_values(cases, "{}")), steps

    def __getitem__(self, name: str) -> UnifiedDensity:
        network = self.original.network
        return UnifiedDensity(self._unified.nodes.get(network.node(name).name) or unify(network, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._unified.nodes)

    def __repr__(self) -> str:
        return f"<unified network of {', '.join(self):.200}: width {self.width!s:.200}>"


def _values(rows: Observations, pattern: str) -> Iterator[tuple[str, Any]]:
    """Each value that is not missing, with its node and step put in `pattern`. Floats stand for decimals."""
    for name, column in rows.columns.items():
        for step, value in enumerate(column.tolist()):
            if isinstance(value, list):
                value = tuple(None if np.isnan(each) else symbolic(each) for each in value)
                is_missing = all(each is None for each in value)
            elif not (is_missing := value < 0 if isinstance(value, int) else np.isnan(value)):
                value = value if isinstance(value, int) else symbolic(value)
            if not is_missing:
                yield pattern.format(name, step), value
