"""The target "numpy": one Python module, which needs SciPy only for special functions.

On small arrays NumPy's time goes into starting each call, so this printer makes as few as it can.
The gains in the comments are for `loglik` on the models of benchmarks/exports.py.
"""

from collections.abc import Sequence
from typing import no_type_check

from symbcpd.export.library import ExportTarget
from symbcpd.export.python.function import PythonFunction
from symbcpd.export.python.module import PythonModule
from symbcpd.export.python.runtime import Template
from symbcpd.kernels.backends.numpy_blocks import BlockedSource
from symbcpd.kernels.ir.program import Entry, Let, Program, ScanSegment
from symbcpd.kernels.ir.tensors import count_of
from symbcpd.kernels.passes.matrix_products import as_matrix_product, merge_products
from symbcpd.kernels.passes.step_blocks import BLOCK_AXIS, name_lookups


class NumpyFunction(PythonFunction, BlockedSource):
    reserved = (*PythonFunction.reserved, *BlockedSource.reserved)

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.program = name_lookups(merge_products(self.program))

    def wants_blocks(self, segment: ScanSegment) -> bool:
        return True

    def let(self, let: Let) -> list[str]:
        name, source = self.name(let.out.tensor), let.expr
        if let.out.tensor in self.in_place:
            return super().let(let)
        # `@` in place of einsum: 2.3x for 8 chains.
        is_of_block = any(axis.name == BLOCK_AXIS for axis in let.reduced)
        if len(let.kept) > 2 and not is_of_block and (product := as_matrix_product(let, self.program.shared)):
            matrix, operand = (self.name(each.tensor) for each in (product.matrix, product.operand))
            rows = count_of(let.reduced)
            if len(product.matrix.index) > 2:
                matrix += f".reshape({rows}, {product.matrix.tensor.size // rows})"
            value = f"{operand}.reshape(-1, {rows}) @ {matrix}"
            if product.trailing > 1:
                value = f"{matrix}.T @ {operand}.reshape(-1, {rows}, {product.trailing})"
            return [f"{name} = ({value}).reshape({self.shape(let.kept)})"]
        # x.sum() in place of np.sum(x): 1.3x for 4 states.
        if let.op in ("sum", "min", "max") and not let.kept and isinstance(source, Entry) and source.is_whole:
            return [f"{name} = {self.name(source.tensor)}.{let.op}()"]
        return super().let(let)


@no_type_check
def _checks(_FAULTS, _is_valid):
    def _check(model, data):
        """Raise ValueError for invalid parameters or data."""
        if model["fault"]:
            raise ValueError(_FAULTS[int(model["fault"]) - 1])
        for name, column in data.items():
            if not (valid := _is_valid(name, column)).all():
                raise ValueError(f"{name!r} cannot be {column[~valid][0]}")


@no_type_check
def _for_recursions(np, _check):
    def _guarded(attempts, model, data):
        """The results of the first attempt with a finite log-likelihood; failing that, NaN or -1."""
        _check(model, data)
        for attempt in attempts:
            value, *results = attempt(model, len(next(iter(data.values()))), data)
            if np.isfinite(value):
                return float(value), *results
        return float(value), *(np.full_like(x, np.nan if x.dtype.kind == "f" else -1) for x in results)


@no_type_check
def _for_densities(_check, _flattened, _model):
    def _pointwise(function, data, parameters):
        model, (data, shape) = _model(parameters), _flattened(data)
        _check(model, data)
        return function(model, len(next(iter(data.values()))), data)[0].reshape(shape)[()]


class NumpyModule(PythonModule):
    function_printer = NumpyFunction
    for_recursions: Sequence[Template] = (_checks, _for_recursions)
    for_densities: Sequence[Template] = (_checks, _for_densities)


TARGET = ExportTarget(("{}_numpy.py",), NumpyModule.print)
