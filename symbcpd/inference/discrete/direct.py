"""One case of a network of tables, by running the elimination tree on arrays with no program derived."""

from typing import Any

import numpy as np

from symbcpd.inference.core.runtime import LOGLIK, Arrays
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.passes import Adjoints, ContractionSweep, posterior_of
from symbcpd.inference.discrete.recursions.semirings import LOSS, TOLERANCE
from symbcpd.kernels.ir.program import Axis, Entry
from symbcpd.kernels.ir.tensors import Scope

_MOST_PRODUCTS = 10**7  # past this, a derived program pays
_MOST_AXES = 32  # of einsum

Product = tuple[tuple[np.ndarray, Scope], ...]


class _Einsum:
    """In place of a `Semiring`, which writes each sum of products, this computes it."""

    one: Product = ()

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def lift(self, _: None, factor: Any) -> tuple[Product, int]:
        axes = tuple(at for at in factor.probability.index if isinstance(at, Axis))
        return ((self._read(factor.probability), axes),), 0

    def _read(self, entry: Entry) -> np.ndarray:
        """Each index is an axis, or else a column of the data."""
        places = (self._read(at) if isinstance(at, Entry) else slice(None) for at in entry.index)
        return self._arrays[entry.tensor.name][(0,) * entry.tensor.rows + (*places,)]

    def times(self, *products: Product) -> Product:
        return sum(products, ())

    def total(self, _: None, scope: Scope, product: Product, support: Any = None) -> Product:
        labels, operands = dict[Axis, int](), list[Any]()
        for table, axes in product:
            operands += [table, [labels.setdefault(axis, len(labels)) for axis in axes]]
        kept = tuple(axis for axis in scope if axis in labels)
        return ((np.einsum(*operands or (1.0, []), [labels[axis] for axis in kept]), kept),)


def run_directly(problem: Problem, inputs: Arrays) -> Arrays | None:
    """The outputs of `filtering`; None if a factor is not a table, or if `Scaled` would give NaN."""
    step, order = problem.plan.steady, problem.plan.steady.order
    is_small = order.cost <= _MOST_PRODUCTS and all(len(x.joint) <= _MOST_AXES for x in order.contractions)
    if not (is_small and all(isinstance(getattr(x, "probability", None), Entry) for x in step.factors)):
        return None
    semiring: Any = _Einsum(inputs | problem.values([each.tensor for each in problem.coefficients.values()]))
    sweep: Any = ContractionSweep(None, semiring, step, semiring.one)  # type: ignore[arg-type]
    ((whole, _),) = sweep.table(order.root)
    if not whole > float(LOSS / TOLERANCE):
        return None
    adjoints: Any = Adjoints(sweep, ((1 / whole, ()),))  # type: ignore[arg-type]
    joints = {scope: adjoints.joint(scope)[0][0] for scope in map(problem.scope, problem.situation.wanted)}
    outputs = {posterior_of(scope).name: (joint / joint.sum())[None] for scope, joint in joints.items()}
    return outputs | {LOGLIK.name: np.log([whole])}
