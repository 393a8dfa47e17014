"""One program as one function of an exported Python module."""

from collections.abc import Mapping, Sequence

from symbcpd.kernels.backends.numpy import NumpySource, tuple_of
from symbcpd.kernels.ir.program import Entry, Let, Statement, Tensor, mentioned, read_before_written, written

NO_AUTODIFF = "autodiff cannot follow this numerical integral or sum; differentiate a model's loglik"


class PythonFunction(NumpySource):
    """Prints `name(model, T, data)`, which takes its parameters from `model` and its inputs from `data`."""

    reserved: Sequence[str] = ("model", "data")

    def definition(self, name: str, labels: Mapping[Tensor, str]) -> list[str]:
        """The function's lines. `labels` are the keys of `data`, and of `model` if not the tensors' names."""
        program, statements = self.program, self.program.statements
        used = mentioned(statements)
        early = self.in_place | read_before_written(statements) | self.carried()
        unset = written(statements) & early - _set_first(statements).difference(self.in_place)
        sources = {each: f"model[{labels.get(each, each.name)!a}]" for each in program.parameters}
        sources |= {each: f"data[{labels[each]!a}]" for each in program.inputs}
        body = [
            *(f"{self.name(each)} = {source}" for each, source in sources.items() if each in used),
            *self.constants(),
            *(self.allocate(each) for each in program.tensors if each in unset),
            *self.block(statements),
            f"return {tuple_of(map(self.name, program.outputs))}",
        ]
        return self.function(name, ["model", "T", "data"], body)

    def carried(self) -> set[Tensor]:
        """The tensors that must exist before any loop that writes them."""
        return set()

    def let(self, let: Let) -> list[str]:
        """A copy of a whole tensor only binds another name, if neither is ever changed in place."""
        source, out = let.expr, let.out
        if source == out:
            return []
        is_copy = isinstance(source, Entry) and source.is_whole and source.index == out.index
        if is_copy and not {source.tensor, out.tensor} & self.in_place:
            return [f"{self.name(out.tensor)} = {self.name(source.tensor)}"]
        return super().let(let)


def _set_first(statements: Sequence[Statement]) -> set[Tensor]:
    """The tensors that a statement outside every loop is the first to write."""
    first_writers = {tensor: each for each in reversed(statements) for tensor in written([each])}
    return {tensor for tensor, writer in first_writers.items() if isinstance(writer, Let)}
