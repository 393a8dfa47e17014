"""A library's C99 interface, and the header that declares it."""

from collections.abc import Iterable, Sequence

from symbcpd.export.library import SUMMARIES, Column, ExportLibrary, Output, Routine, Stepper, now
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.kalman.rounding import SHRINKAGE
from symbcpd.kernels.backends.c import CFunction, Place
from symbcpd.kernels.backends.c_syntax import Identifiers, Syntax, call, comment
from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.program import Program, Tensor

_CONVENTION = (
    "Call {p}_prepare once, with {p}_defaults or parameters of your own.",
    "",
    "Arrays are row-major, and those that are written must not overlap any other. T is the data's length. "
    "`work` is scratch of as many {real}s as the function's macro says, and may be NULL if that is 0. "
    "Nothing is allocated and nothing is global, so threads may share a model. Link with -lm.",
)
_PREPARE = "Returns 0; or -1 if the parameters are invalid, and then model->fault says why:"
_ZERO_LOST = "a probability that was 0 at export must stay 0, since it is skipped"
_POINTWISE = "A function returns 0, or -1 for invalid data or parameters; its results are then NaN."
_SEQUENCE = (
    "A function returns -INFINITY for data of probability zero, and NaN for invalid data or parameters. "
    "Its posteriors are then NaN, and its states -1."
)
_SINGLE = "Nothing here checks the rounding of float. The self-test measures it on a few rows."
_CALLER = 64  # bytes of stack for a public function's own frame


class Interface:
    """The names and signatures that the header, the source and the self-test share."""

    def __init__(self, library: ExportLibrary, prefix: str) -> None:
        self.library, self.prefix = library, prefix
        self.syntax = Syntax(library.dtype, library.constants)
        self.statics, self.fields, self._members, self.held = (Identifiers() for _ in range(4))
        types = [f"{prefix}_{each}" for each in ("parameters", "model", "state", "defaults")]
        statics = [self.statics(each.name, each.name) for each in library.programs]
        self.names = Identifiers(
            [
                *types,
                *statics,
                "next",
                "loglik",
                "steps",
                "is_valid",
                "before",
                "term",
                "i",
                "gradient",
                "shrinkage",
            ]
        )
        self.places = {
            tensor: member_of(
                "model", self._members(tensor, library.coefficients.names.get(tensor, tensor.name)), tensor
            )
            for tensor in library.coefficients.program.outputs
        }
        for each in library.coefficients.arguments:
            self.fields(each.label, each.label)
        self.faults = [*library.coefficients.faults, *[_ZERO_LOST] * bool(library.zeros)]
        self.functions: dict[str, CFunction] = {}
        """By the names of the programs. The source adds "prepare"."""
        self.arguments: dict[str, dict[Tensor, Place]] = {}
        """By the names of the programs: where their inputs and outputs are."""
        sources: list[Routine | Stepper] = [*library.routines]
        for source in sources + ([library.stepper] if library.stepper else []):
            for program in (
                source.attempts if isinstance(source, Routine) else (source.opening, source.resuming)
            ):
                if program.name not in self.functions:
                    self._add(program, source)
        by_step = [
            each._replace(label=f"in {each.label}") for each in library.derivatives if each.tensor.rows
        ]
        self.gradient = Routine("gradient", SUMMARIES["gradient"], library.gradient, by_step)
        """Its other results go to the members of its argument `gradient`."""
        for program in (*library.gradient, *filter(None, [library.gradient_check])):
            if program.name not in self.functions:
                self._add(program, self.gradient)

    def _add(self, program: Program, source: Routine | Stepper) -> None:
        named: list[Column | Output] = [*self.library.columns, *source.outputs]
        places = {each.tensor: Place(self.name(each)) for each in named}
        if isinstance(source, Routine) and source.name == "gradient":
            own = (each for each in self.library.derivatives if not each.tensor.rows)
            places |= {x.tensor: member_of("gradient", self.fields(x.label, x.label), x.tensor) for x in own}
            places |= {SHRINKAGE: Place("shrinkage")} if SHRINKAGE in program.outputs else {}
        if isinstance(source, Stepper) and source.in_place:
            places |= {now(x.tensor): Place(self.name(x), not x.tensor.shape) for x in self.library.columns}
            places |= {x: member_of("state", self._held(x), x) for x in source.carried}
        elif isinstance(source, Stepper):
            places |= {x: member_of("next", self._held(x), x) for x in source.carried}
            if source.opening is source.resuming:  # It is the filter's program, with the filter's tensors.
                pairs = zip(program.outputs[1:], source.outputs, strict=True)
                places |= {tensor: places[each.tensor] for tensor, each in pairs}
        self.arguments[program.name] = {
            x: places[x] for x in (*program.inputs, *program.outputs) if x in places
        }
        headings = self.library.headings.get(program.name)
        self.functions[program.name] = CFunction(
            program, {x: self.places[x] for x in program.parameters} | places, self.syntax, headings=headings
        )

    @property
    def routines(self) -> list[Routine]:
        return [*self.library.routines, *[self.gradient] * bool(self.gradient.attempts)]

    def programs_of(self, routine: Routine) -> list[Program]:
        check = self.library.gradient_check
        return [*routine.attempts, *([check] if check and routine is self.gradient else [])]

    def _held(self, tensor: Tensor) -> str:
        return self.held(tensor, tensor.name.removeprefix("state "))

    def name(self, item: Column | Output) -> str:
        return self.names((isinstance(item, Output), item.label), item.label)

    def work(self, name: str) -> str:
        return f"{self.prefix}_{name}_work".upper()

    def header(self) -> list[str]:
        library, prefix = self.library, self.prefix
        rules = [text.format(p=prefix, real=self.syntax.real) for text in _CONVENTION]
        rules += ["", _POINTWISE if library.pointwise else f"{_SEQUENCE} {library.arithmetic}"]
        rules += ["", _SINGLE] * self.syntax.is_single
        arguments = library.coefficients.arguments
        fields = [self._member(self.fields(each.label, each.label), each.tensor) for each in arguments]
        members = [self._member(self._members(tensor, ""), tensor) for tensor in self.places]
        top = [*library.opening(), "", *rules, "", *library.describe_data(self.name), "", *self._memory()]
        lines = [
            *_struct(f"{prefix}_parameters", fields),
            "",
            "/* The model's own values; NaN where it has none. */",
            f"extern const {prefix}_parameters {prefix}_defaults;",
            "",
            f"/* What {prefix}_prepare derives from the parameters. */",
            *_struct(f"{prefix}_model", members),
            "",
            *comment([_PREPARE, *(f" {code}: {fault}" for code, fault in enumerate(self.faults, 1))]),
            *self.prepare_signature(";"),
        ]
        for routine in self.routines:
            outputs = [f" {self.name(each)}{_extent(each, 'T')}: {each.meaning}" for each in routine.outputs]
            macro = self._work_macro(routine.name, self.programs_of(routine), "T")
            lines += ["", *comment([routine.summary, *outputs]), macro, *self.signature(routine, ";")]
        if library.stepper:
            lines += ["", *self._step_declarations(library.stepper)]
        return [*comment(top), *guarded(prefix, lines)]

    def _bytes(self, members: Iterable[tuple[Tensor, int]]) -> int:
        """The size of a struct, with the usual alignment."""
        total, widest = 0, 1
        for tensor, copies in members:
            unit = 8 if tensor.integer else self.syntax.size
            total, widest = -(-total // unit) * unit + unit * tensor.size * copies, max(widest, unit)
        return -(-total // widest) * widest

    def _memory(self) -> list[str]:
        p, stepper = self.prefix, self.library.stepper
        structs = [f"{p}_model {self._bytes((each, 1) for each in self.places)}"]
        stacks = {"prepare": self.functions["prepare"].stack}
        for name, programs in ((each.name, self.programs_of(each)) for each in self.routines):
            stacks[name] = _CALLER + max(self.functions[each.name].stack for each in programs)
        if stepper:
            size = self._bytes((tensor, copies) for _, tensor, copies in self._state(stepper))
            copied = size + self._bytes((each.tensor, 1) for each in stepper.outputs)
            own = max(self.functions[each.name].stack for each in (stepper.opening, stepper.resuming))
            stacks["step"] = own + (0 if stepper.in_place else _CALLER + copied)
            structs.append(f"{p}_state {size}")
        return [
            "Memory in bytes, besides `work`. The stack is estimated for an optimised build, without libm's.",
            f" structs: {', '.join(structs)}",
            f" stack: {', '.join(f'{p}_{name} {-(-size // 16) * 16}' for name, size in stacks.items())}",
        ]

    def _work_macro(self, name: str, programs: Sequence[Program], rows: str | int) -> str:
        """The macro for the size of `work`: a number, or a function of T."""
        functions = [self.functions[program.name] for program in programs]
        fixed, per_step = max(each.fixed for each in functions), max(each.per_step for each in functions)
        if isinstance(rows, int):
            return f"#define {self.work(name)} {fixed + per_step * rows}"
        size = f"({per_step} * (T){f' + {fixed}' * bool(fixed)})" if per_step else fixed
        return f"#define {self.work(name)}(T) {size}"

    def prepare_signature(self, tail: str = "") -> list[str]:
        p = self.prefix
        return call(f"int {p}_prepare", [f"{p}_model *model", f"const {p}_parameters *parameters"], tail)

    def signature(self, routine: Routine, tail: str = "") -> list[str]:
        inputs = [f"const {self.syntax.type_of(x.tensor)} *{self.name(x)}" for x in self.library.columns]
        outputs = [f"{self.syntax.type_of(each.tensor)} *{self.name(each)}" for each in routine.outputs]
        outputs = [f"{self.prefix}_parameters *gradient"] * (routine is self.gradient) + outputs
        return self._declaration(routine.name, ["int64_t T", *inputs, *outputs], tail)

    def _declaration(self, name: str, arguments: Sequence[str], tail: str) -> list[str]:
        head = f"{'int' if self.library.pointwise else self.syntax.real} {self.prefix}_{name}"
        return call(
            head, [f"const {self.prefix}_model *model", *arguments, f"{self.syntax.real} *work"], tail
        )

    def _state(self, stepper: Stepper) -> list[tuple[str, Tensor, int]]:
        """The members of the state: each one's name, and a tensor with how many copies of it."""
        carried = [(self._held(each), each, 1) for each in stepper.carried]
        if stepper.in_place:
            return carried
        totals = [("steps", Tensor("steps", integer=True), 1), ("loglik", LOGLIK, 1)]
        totals += [("lost", LOGLIK, 1)] * self.syntax.is_single
        data = [
            (
                self.window(x),
                Tensor("data", x.tensor.shape or [1], integer=x.tensor.integer),
                stepper.history + 1,
            )
            for x in self.library.columns
        ]
        return [*totals, *carried, *data]

    def window(self, column: Column) -> str:
        """The member of the state that holds a column's last values."""
        return self.held(column.label, f"last {column.label}")

    def _step_declarations(self, stepper: Stepper) -> list[str]:
        p = self.prefix
        outputs = [f" {self.name(each)}{_extent(each)}: {each.meaning}" for each in stepper.outputs]
        summary = (
            "Filter one step. Gives the log-likelihood of all steps so far, and this step's posteriors. "
            "If the result is not finite, the filter is left as it was."
        )
        return [
            f"/* All that {p}_step remembers. A sequence starts from a state of all zeros. */",
            *_struct(f"{p}_state", [self._member(*each) for each in self._state(stepper)]),
            "",
            *comment([summary, *outputs]),
            self._work_macro("step", [stepper.opening, stepper.resuming], stepper.history + 1),
            *self.step_signature(stepper, ";"),
        ]

    def step_signature(self, stepper: Stepper, tail: str = "") -> list[str]:
        real = self.syntax.real
        inputs = [
            f"const {real} *{self.name(x)}"
            if x.tensor.shape
            else f"{self.syntax.type_of(x.tensor)} {self.name(x)}"
            for x in self.library.columns
        ]
        outputs = [f"{real} *{self.name(each)}" for each in stepper.outputs]
        return self._declaration("step", [f"{self.prefix}_state *state", *inputs, *outputs], tail)

    def _member(self, name: str, tensor: Tensor, copies: int = 1) -> str:
        sizes = " * ".join(map(str, [*[copies] * (copies > 1), *tensor.shape])).removesuffix(" * 1")
        return f"{self.syntax.type_of(tensor)} {name}{f'[{sizes}]' * bool(sizes)};"


def member_of(struct: str, member: str, tensor: Tensor) -> Place:
    return Place(f"{struct}->{member}", scalar=not tensor.shape)


def _extent(output: Output, rows: str = "") -> str:
    """An output's dimensions; for a step, those of its first entry."""
    shape = () if output.scalar else output.tensor.shape[0 if rows else 1 :]
    return "".join(f"[{size}]" for size in (rows, *shape) if size)


def _struct(name: str, members: Sequence[str]) -> list[str]:
    return ["typedef struct {", *indent(members or ["char unused;"]), f"}} {name};"]


def guarded(prefix: str, declarations: Sequence[str]) -> list[str]:
    """A header's declarations inside its include guard, with C linkage."""
    macro = f"{prefix.upper()}_H_INCLUDED"
    first = [
        f"#ifndef {macro}",
        f"#define {macro}",
        "",
        "#include <stdint.h>",
        "",
        *_only_in_cpp('extern "C" {'),
    ]
    return [*first, "", *declarations, "", *_only_in_cpp("}"), "", "#endif"]


def _only_in_cpp(line: str) -> list[str]:
    return ["#ifdef __cplusplus", line, "#endif"]
