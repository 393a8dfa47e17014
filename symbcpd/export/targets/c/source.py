"""The C99 source: each program as a static function, and the public ones that check data and call them."""

import re
from collections.abc import Iterator, Sequence

from symbcpd.export.library import FAULT, Output, Routine, Stepper
from symbcpd.export.targets.c.header import Interface, member_of
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.kernels.backends.c import HELPERS, CFunction, Place
from symbcpd.kernels.backends.c_syntax import Identifiers, array, braced, call, comment, for_each, literal
from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.program import Program, Tensor

Arrays = dict[Tensor, str]
_CHECKS = {
    "are_states": """static int are_states(const int64_t *x, int64_t count, int64_t least, int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        if (x[i] < least || x[i] >= size) return 0;
    return 1;
}""",
    "are_numbers": """static int are_numbers(const double *x, int64_t count, int allow_nan, int only_whole)
{
    for (int64_t i = 0; i < count; i++)
        if (isnan(x[i]) ? !allow_nan : isinf(x[i]) || (only_whole && x[i] != floor(x[i]))) return 0;
    return 1;
}""",
}


class Source(Interface):
    """An interface with its definitions."""

    def source(self) -> list[str]:
        library = self.library
        prepare, helpers = self._prepare()
        parts = [self._defaults(), prepare]
        unwritten = {each.name for each in library.programs}

        def statics(programs: Sequence[Program]) -> Iterator[list[str]]:
            yield from (self._static(each) for each in programs if each.name in unwritten)
            unwritten.difference_update(each.name for each in programs)

        for routine in library.routines:
            parts += [*statics(routine.attempts), self._routine(routine)]
        if stepper := library.stepper:
            parts += [*statics([stepper.opening, stepper.resuming]), self._step(stepper)]
        helpers = helpers.union(*(function.helpers for function in self.functions.values()))
        checks = {"are_states" if column.states else "are_numbers" for column in library.columns}
        parts[:0] = [[text] for name, text in (HELPERS | _CHECKS).items() if name in helpers | checks]
        return [
            *comment(library.opening()),
            f'#include "{self.prefix}.h"',
            "",
            "#include <math.h>",
            "",
            "#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)",
            '#error "This code relies on NaN and infinity. Compile it without -ffast-math."',
            "#endif",
            *(line for part in parts for line in ["", *part]),
        ]

    @property
    def _fault(self) -> str:
        return self.places[FAULT].name

    def _defaults(self) -> list[str]:
        values = []
        for label, _, default, _ in self.library.coefficients.arguments:
            head, numbers = f".{self.fields(label, label)} = ", default.ravel().tolist()
            values += braced(head, numbers, "real", ",") if default.ndim else [f"{head}{literal(*numbers)},"]
        return [f"const {self.prefix}_parameters {self.prefix}_defaults = {{", *indent(values or ["0"]), "};"]

    def _prepare(self) -> tuple[list[str], set[str]]:
        arguments, constants, program, _ = self.library.coefficients
        names = Identifiers()
        places = self.places | {tensor: Place(names(tensor, tensor.name)) for tensor in constants}
        for label, tensor, *_ in arguments:
            places[tensor] = member_of("parameters", self.fields(label, label), tensor)
        function, lines = CFunction(program, places, [places[each].name for each in constants]), []
        for tensor, values in constants.items():
            lines += array(f"static const double {places[tensor].name}", values.ravel().tolist())
        lines += function.lines
        for tensor, zeros in self.library.zeros.items():
            test = f"if (zeros[i] && {places[tensor].name}[i] != 0.0) {self._fault} = {len(self.faults)};"
            table = array("static const char zeros", zeros.ravel().tolist(), "integer")
            lines += ["{", *indent([*table, for_each(zeros.size), *indent([test])]), "}"]
        lines.append(f"return {self._fault} == 0.0 ? 0 : -1;")
        return _definition(self.prepare_signature(), ["model", "parameters"], lines), function.helpers

    def _static(self, program: Program) -> list[str]:
        function = self.functions[program.name]
        arguments = [f"const {self.prefix}_model *model", "int64_t T", *function.arguments, "double *work"]
        names = [re.split(r"[ *]", argument)[-1] for argument in arguments]
        head = f"{'WIDE ' * function.is_wide}static void {self.statics(program.name, '')}"
        return _definition(call(head, arguments), names, function.lines)

    def _invocation(self, program: Program, inputs: Arrays, outputs: Arrays) -> list[str]:
        named = {each.name: array for each, array in outputs.items()} | {LOGLIK.name: "&loglik"}
        arrays = [*(inputs[each] for each in program.inputs), *(named[each.name] for each in program.outputs)]
        return call(self.statics(program.name, ""), ["model", "T", *arrays, "work"], ";")

    def _checks(self, arrays: Arrays) -> Iterator[str]:
        """Statements that jump to `refuse` on invalid parameters or data."""
        yield f"if ({self._fault} != 0.0) goto refuse;"
        for column in self.library.columns:
            values, size = arrays[column.tensor], column.tensor.size
            if column.states:
                test = f"are_states({values}, T, {-column.incomplete}, {len(column.states)})"
            else:
                count, is_count = "T" if size == 1 else f"{size} * T", column.kind == "count"
                test = f"are_numbers({values}, {count}, {column.incomplete:d}, {is_count:d})"
            yield f"if (!{test}) goto refuse;"

    def _refusal(self, outputs: Sequence[Output], rows: str, result: str) -> Iterator[str]:
        """The label `refuse`, which fills the outputs with NaN or -1 and returns `result`."""
        yield "refuse:"
        for each in outputs:
            count = f"{each.tensor.size} * {rows}" if rows else each.tensor.size // 2
            yield for_each(count, f"{self.name(each)}[i] = {-1 if each.tensor.integer else 'NAN'};")
        yield f"return {result};"

    def _routine(self, routine: Routine) -> list[str]:
        inputs = {each.tensor: self.name(each) for each in self.library.columns}
        outputs = {each.tensor: self.name(each) for each in routine.outputs}
        first, *others = (self._invocation(program, inputs, outputs) for program in routine.attempts)
        if self.library.pointwise:
            lines = [*self._checks(inputs), *first, "return 0;", *self._refusal(routine.outputs, "T", "-1")]
        else:
            again = (line for each in others for line in ["if (!isfinite(loglik))", *indent(each)])
            lines = [
                "double loglik = NAN;",
                *self._checks(inputs),
                "if (T <= 0) return T == 0 ? 0.0 : NAN;",
                *first,
                *again,
                "if (isfinite(loglik)) return loglik;",
                *self._refusal(routine.outputs, "T", "loglik"),
            ]
        return _definition(self.signature(routine), [], lines)

    def _step(self, stepper: Stepper) -> list[str]:
        """The public step function. It works on a copy of the state, which it keeps only on success."""
        columns, window = self.library.columns, stepper.history + 1
        inputs = {each.tensor: f"next.{self.name(each)}" for each in columns}
        results = {each.tensor: self.names(each, f"last {each.label}") for each in stepper.outputs}
        lines = [
            f"{self.prefix}_state next = *state;",
            "double loglik = NAN;",
            *(f"double {name}[{tensor.size}];" for tensor, name in results.items()),
            f"const int64_t T = state->steps < {window} ? state->steps + 1 : {window};",
            "if (T < 1) goto refuse;",
        ]
        for column in columns:
            name, size = self.name(column), column.tensor.size
            if stepper.history:
                kept = stepper.history * size
                lines.append(f"for (int64_t i = 0; state->steps >= {window} && i < {kept}; i++)")
                lines.append(f"    next.{name}[i] = state->{name}[i + {size}];")
            if column.tensor.shape:
                lines.append(for_each(size, f"next.{name}[(T - 1) * {size} + i] = {name}[i];"))
            else:
                lines.append(f"next.{name}[T - 1] = {name};")
        lines += self._checks(inputs)
        inputs |= {each: f"state->{self.names(each, each.name)}" for each in stepper.carried}
        outputs = results | {each: f"next.{self.names(each, each.name)}" for each in stepper.carried}
        copies = {each: f"{self.name(each)}[i] = {results[each.tensor]}[i];" for each in stepper.outputs}
        lines += [
            f"if (state->steps < {window}) {{",
            *indent(self._invocation(stepper.opening, inputs, outputs)),
            "} else {",
            *indent([*self._invocation(stepper.resuming, inputs, outputs), "loglik += state->loglik;"]),
            "}",
            "if (!isfinite(loglik)) goto refuse;",
            *(for_each(each.tensor.size // 2, copy) for each, copy in copies.items()),
            "next.steps++;",
            "next.loglik = loglik;",
            "*state = next;",
            "return loglik;",
            *self._refusal(stepper.outputs, "", "loglik"),
        ]
        return _definition(self.step_signature(stepper), [], lines)


def _definition(signature: list[str], arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    """A function's definition, with a cast to void for each of `arguments` that it does not use."""
    words = set(re.findall(r"\w+", "\n".join(lines)))
    unused = [f"(void){name};" for name in arguments if name not in words]
    return [*signature, "{", *indent([*unused, *lines]), "}"]
