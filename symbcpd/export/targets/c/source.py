"""The C99 source: each program as a static function, and the public ones that check data and call them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from symbcpd.export.library import FAULT, Column, Output, Routine, Stepper
from symbcpd.export.targets.c.header import Interface, member_of
from symbcpd.kernels.backends import c_helpers
from symbcpd.kernels.backends.c import CFunction, Place
from symbcpd.kernels.backends.c_syntax import Identifiers, Syntax, call, comment, for_each, governed
from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.program import Let, Program, Tensor, map_lets, where
from symbcpd.kernels.ir.tensors import axes_of

_FAST_MATH = (
    "#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)",
    '#error "This code relies on NaN and infinity. Compile it without -ffast-math."',
    "#endif",
)


class Source(Interface):
    """An interface with its definitions."""

    def source(self) -> list[str]:
        library = self.library
        parts = [self._defaults(), self._prepare()]
        unwritten = {each.name for each in library.programs}

        def statics(programs: Sequence[Program]) -> Iterator[list[str]]:
            for program in (each for each in programs if each.name in unwritten):
                unwritten.remove(program.name)
                yield self._static(program)

        for routine in self.routines:
            parts += [*statics(self.programs_of(routine)), self._routine(routine)]
        if stepper := library.stepper:
            if stepper.in_place:
                parts.append(self._step_in_place(stepper))
            else:
                parts += [*statics([stepper.opening, stepper.resuming]), self._step_on_a_copy(stepper)]
        return source_file(library.opening(), self.prefix, self.syntax, parts)

    @property
    def _fault(self) -> str:
        return self.places[FAULT].name

    def _defaults(self) -> list[str]:
        values, syntax = [], self.syntax
        for label, _, default, _ in self.library.coefficients.arguments:
            tail, numbers = f", /* {self.fields(label, label)} */", default.ravel().tolist()
            values += (
                syntax.braced("", numbers, "real", tail)
                if default.ndim
                else [syntax.literal(*numbers) + tail]
            )
        return [f"const {self.prefix}_parameters {self.prefix}_defaults = {{", *indent(values or ["0"]), "};"]

    def _prepare(self) -> list[str]:
        arguments, constants, program, *_ = self.library.coefficients
        names, syntax, lines = Identifiers(), self.syntax, []
        places = self.places | {tensor: Place(names(tensor, tensor.name)) for tensor in constants}
        for label, tensor, *_ in arguments:
            places[tensor] = member_of("parameters", self.fields(label, label), tensor)

        def as_branch(let: Let) -> list[Let]:
            """A check, which is a maximum over its axes, as a test in a loop."""
            if let.out.tensor != FAULT or let.expr.is_number:
                return [let]
            (holds, _, code), axes = let.expr.args, axes_of(let.expr)
            places[check := Tensor(f"check {len(places)}", [each.size for each in axes])] = Place(
                self._fault, True, True
            )
            return [Let(check[axes], where(holds, 0, code))]

        body = map_lets(program.body, as_branch)
        program = program.rewritten(
            body=body, outputs=[*program.outputs, *(x for x in places if places[x].latch)]
        )
        function = self.functions["prepare"] = CFunction(program, places, syntax, has_work=False)
        for tensor, values in constants.items():
            if any(places[tensor].name in line for line in function.lines):
                lines += syntax.array(
                    f"static const {syntax.real} {places[tensor].name}", values.ravel().tolist()
                )
        lines += function.lines
        for tensor, zeros in (pair for pair in self.library.zeros.items() if pair[0] in places):
            test = f"if (zeros[i] && {places[tensor].name}[i] != 0) {self._fault} = {len(self.faults)};"
            table = syntax.array("static const char zeros", zeros.ravel().tolist(), "integer")
            lines += ["{", *indent([*table, for_each(zeros.size), *indent([test])]), "}"]
        lines.append(f"return {self._fault} == 0 ? 0 : -1;")
        return definition(self.prepare_signature(), ["parameters"], lines)

    def _arguments(self, program: Program) -> dict[str, str]:
        """The declaration of each argument that a program's function uses, by its name."""
        p, syntax = self.prefix, self.syntax
        found = {"model": f"const {p}_model *model", "T": "int64_t T"}
        found |= {name: f"{p}_state *{name}" for name in ("state", "next")}
        found["gradient"] = f"{p}_parameters *gradient"
        for tensor, (name, is_scalar, _) in self.arguments[program.name].items():
            kind = "const " * (tensor in program.inputs and not is_scalar) + syntax.type_of(tensor)
            found[name] = f"{kind} {'*' * (not is_scalar)}{name}"
        words = _words(self.functions[program.name].lines)
        return {
            name: each for name, each in (found | {"work": f"{syntax.real} *work"}).items() if name in words
        }

    def _static(self, program: Program) -> list[str]:
        function, result = (
            self.functions[program.name],
            "void" if self.library.pointwise else self.syntax.real,
        )
        head = f"{'WIDE ' * function.is_wide}static {result} {self.statics(program.name, '')}"
        return definition(call(head, list(self._arguments(program).values()) or ["void"]), [], function.lines)

    def _invocation(
        self, before: str, program: Program, given: Mapping[str, str] = {}, after: str = ";"
    ) -> list[str]:
        """A call of the program's function. An argument is the variable of its name, unless it is `given`."""
        arguments = [given.get(name, name) for name in self._arguments(program)]
        return call(before + self.statics(program.name, ""), arguments, after)

    def _test(self, column: Column, value: str) -> str:
        """Whether the node can take this value."""
        if column.is_loglik:
            first = f"{self.name(column)}[i - i % {column.tensor.size}]"
            return f"isnan({first}) ? isnan({value}) != 0 : {value} < INFINITY"
        if column.states:
            return f"{value} >= {-column.incomplete} && {value} < {len(column.states)}"
        test = f"!isinf({value})" if column.incomplete else f"isfinite({value})"
        return test + f" && !(floor{self.syntax.suffix}({value}) < {value})" * (column.kind == "count")

    def _checks(self, first: str, rows: str) -> list[str]:
        """Statements that set `is_valid`, for so many `rows` of data or else for one step's values."""
        lines = [f"int is_valid = {self._fault} == 0 && {first};"]
        for column in self.library.columns:
            name, size = self.name(column), column.tensor.size
            if rows or column.tensor.shape:
                count = f"{size} * {rows}".removeprefix("1 * ") if rows else size
                lines += governed(for_each(count), [f"is_valid &= {self._test(column, f'{name}[i]')};"])
            else:
                lines.append(f"is_valid &= {self._test(column, name)};")
        return lines

    def _blanked(self, outputs: Sequence[Output], rows: str) -> Iterator[str]:
        """Statements that fill the outputs with NaN or -1."""
        for each in outputs:
            count = f"{each.tensor.size} * {rows}".removeprefix("1 * ") if rows else each.tensor.size // 2
            yield for_each(count, f"{self.name(each)}[i] = {-1 if each.tensor.integer else 'NAN'};")

    def _ending(self, outputs: Sequence[Output], rows: str) -> list[str]:
        blanked = list(self._blanked(outputs, rows))
        return [*(governed("if (!isfinite(loglik))", blanked) if blanked else ()), "return loglik;"]

    def _routine(self, routine: Routine) -> list[str]:
        (first, *others), lines = routine.attempts, self._checks("T >= 0", "T")
        if self.library.pointwise:
            lines += self._invocation("if (is_valid && T > 0) ", first)
            lines += [
                *governed("if (!is_valid)", [*self._blanked(routine.outputs, "T")]),
                "return is_valid ? 0 : -1;",
            ]
        else:
            lines += self._invocation(f"{self.syntax.real} loglik = !is_valid ? NAN : T == 0 ? 0 : ", first)
            for each in others:
                lines += self._invocation("if (is_valid && !isfinite(loglik)) loglik = ", each)
            if routine is self.gradient:
                lines = self._with_gradient(lines)
            lines += self._ending(routine.outputs, "T")
        return definition(self.signature(routine), ["work"], lines)

    def _with_gradient(self, attempts: list[str]) -> list[str]:
        """The attempts, then any check of them, and the derivatives of data that has none."""
        library, lines, blanks = self.library, list(attempts), []
        if check := library.gradient_check:
            lines.insert(0, f"{self.syntax.real} shrinkage[1] = {{0}};")
            doubt = f"!(shrinkage[0] < {library.max_shrinkage}) && " * bool(library.max_shrinkage)
            lines += self._invocation(
                f"if (T > 0 && isfinite(loglik) && {doubt}isnan(", check, after=")) loglik = NAN;"
            )
        for label, tensor, *_ in library.coefficients.arguments:
            member = f"gradient->{self.fields(label, label)}"
            blanks.append(
                for_each(tensor.size, f"{member}[i] = loglik * 0;")
                if tensor.shape
                else f"{member} = loglik * 0;"
            )
        return [
            *lines,
            *(governed("if (T == 0 || !isfinite(loglik))", blanks) if blanks else ["(void)gradient;"]),
        ]

    def _step_in_place(self, stepper: Stepper) -> list[str]:
        """The program checks its data, and ends in the branch that commits the step."""
        *lines, end, result = self.functions[stepper.opening.name].lines
        lines += [*indent([result]), end, *self._blanked(stepper.outputs, ""), "return NAN;"]
        return definition(self.step_signature(stepper), ["work"], lines)

    def _step_on_a_copy(self, stepper: Stepper) -> list[str]:
        """The programs run on the last few steps' data, and on a copy of the state, kept on success."""
        real, columns, window = self.syntax.real, self.library.columns, stepper.history + 1
        results = {self.name(each): self.names(each, f"last {each.label}") for each in stepper.outputs}
        given = (
            {self.name(each): f"next.{self.window(each)}" for each in columns} | results | {"next": "&next"}
        )
        lines = [f"const int64_t T = state->steps < {window} ? state->steps + 1 : {window};"]
        for column in columns:
            name, held, size = self.name(column), self.window(column), column.tensor.size
            if stepper.history:
                shift = for_each(stepper.history * size, f"next.{held}[i] = state->{held}[i + {size}];")
                lines += governed(f"if (state->steps >= {window})", [shift])
            if column.tensor.shape:
                lines.append(for_each(size, f"next.{held}[(T - 1) * {size} + i] = {name}[i];"))
            else:
                lines.append(f"next.{held}[T - 1] = {name};")
        if stepper.opening is stepper.resuming:
            lines += self._invocation("loglik = ", stepper.opening, given)
        else:
            lines += self._invocation(f"if (state->steps < {window}) loglik = ", stepper.opening, given)
            lines += self._invocation("else loglik = ", stepper.resuming, given)
        lines.append(f"const {real} before = state->steps < {window} ? 0 : state->loglik;")
        if self.syntax.is_single:
            lines += [
                f"const {real} term = loglik + state->lost; /* Kahan's summation */",
                "loglik = before + term;",
            ]
            lines.append("next.lost = term - (loglik - before);")
        else:
            lines.append("loglik += before;")
        copies = (
            for_each(x.tensor.size // 2, f"{self.name(x)}[i] = {results[self.name(x)]}[i];")
            for x in stepper.outputs
        )
        lines = [
            f"{self.prefix}_state next = *state;",
            f"{real} loglik = NAN;",
            *(f"{real} {results[self.name(x)]}[{x.tensor.size}] = {{0}};" for x in stepper.outputs),
            *self._checks("state->steps >= 0", ""),
            *governed("if (is_valid)", lines),
            *governed(
                "if (isfinite(loglik))", [*copies, "next.steps++;", "next.loglik = loglik;", "*state = next;"]
            ),
            *self._ending(stepper.outputs, ""),
        ]
        return definition(self.step_signature(stepper), ["work"], lines)


def _words(lines: Sequence[str]) -> set[str]:
    """The variables in some statements, and other words that do no harm; but no member of a struct."""
    return set(re.findall(r"(?<![>.\w])\w+", re.sub(r"(?s)/\*.*?\*/", "", "\n".join(lines))))


def source_file(opening: Sequence[str], prefix: str, syntax: Syntax, parts: Sequence[list[str]]) -> list[str]:
    """These definitions, after the helpers that they call."""
    parts = [list(_FAST_MATH), *c_helpers.definitions(syntax), *parts]
    includes = [f'#include "{prefix}.h"', *c_helpers.headers(syntax)]
    return [*comment(opening), *includes, *(line for part in parts for line in ["", *part])]


def definition(signature: list[str], arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    """A function's definition, with a cast to void for each of `arguments` that it does not use."""
    unused = [f"(void){name};" for name in arguments if name not in _words(lines)]
    return [*signature, "{", *indent([*unused, *lines]), "}"]
