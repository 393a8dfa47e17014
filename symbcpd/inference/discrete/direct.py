"""One case of a network of tables, by running the elimination tree on arrays with no program derived."""

import math
from typing import Any

import numpy as np

from symbcpd.inference.core.runtime import LOGLIK, Arrays
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.passes import Adjoints, ContractionSweep, posterior_of
from symbcpd.kernels.ir.program import Axis, Entry
from symbcpd.kernels.ir.tensors import Scope

_MOST_PRODUCTS = 10**7  # past this, a derived program pays
_MOST_AXES = 32  # of einsum
_LEAST = 2.0**-960  # a product that is still a normal float once its sum is scaled

Product = tuple[tuple[np.ndarray, Scope], ...]


class _Einsum:
    """In place of a `Semiring`, which writes each sum of products, this computes it.

    Each result is scaled by a power of 2 to at most 1. If any product could underflow, it raises.
    """

    one: Product = ()

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self.exponent = arrays, 0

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
        labels, operands, least = dict[Axis, int](), list[Any](), 1.0
        for table, axes in product:
            operands += [table, [labels.setdefault(axis, len(labels)) for axis in axes]]
            least *= float(table.min(initial=1, where=table > 0))
        kept = tuple(axis for axis in scope if axis in labels)
        sums = np.einsum(*operands or (1.0, []), [labels[axis] for axis in kept])
        if least < _LEAST or not (top := sums.max()) > 0:
            raise FloatingPointError
        self.exponent += (exponent := math.frexp(top)[1])
        return ((np.ldexp(sums, -exponent), kept),)


def run_directly(problem: Problem, inputs: Arrays) -> Arrays | None:
    """The outputs of `filtering`; None if a factor is not a table, or if a product is tiny or all are 0."""
    step, order, tables = problem.plan.steady, problem.plan.steady.order, problem.coefficients.values()
    is_small = order.cost <= _MOST_PRODUCTS and all(len(x.joint) <= _MOST_AXES for x in order.contractions)
    if not (is_small and all(isinstance(getattr(x, "probability", None), Entry) for x in step.factors)):
        return None
    semiring: Any = _Einsum(inputs | problem.values([each.tensor for each in tables]))
    if any(not each.floats.all() and each.exact[each.floats == 0].any() for each in tables):
        return None
    sweep: Any = ContractionSweep(None, semiring, step, semiring.one)  # type: ignore[arg-type]
    try:
        loglik = np.log([sweep.table(order.root)[0][0]]) + semiring.exponent * np.log(2)
        adjoints: Any = Adjoints(sweep, semiring.one)
        joints = {each: adjoints.joint(each)[0][0] for each in map(problem.scope, problem.situation.wanted)}
    except FloatingPointError:
        return None
    outputs = {posterior_of(scope).name: (joint / joint.sum())[None] for scope, joint in joints.items()}
    return outputs | {LOGLIK.name: loglik}
