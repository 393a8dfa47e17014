"""A library's C99 interface, and the header that declares it."""

from collections.abc import Sequence

from symbcpd.export.library import Column, ExportLibrary, Output, Routine, Stepper
from symbcpd.kernels.backends.c import CFunction, Place
from symbcpd.kernels.backends.c_syntax import Identifiers, call, comment, type_of
from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.program import Program, Tensor

_CONVENTION = (
    "Call {p}_prepare once, with {p}_defaults or parameters of your own.",
    "",
    "Arrays are row-major, and those that are written must not overlap any other. T is the data's length. "
    "`work` is scratch of as many doubles as the function's macro says, and may be NULL if that is 0. "
    "Nothing is allocated and nothing is global, so threads may share a model. Link with -lm.",
)
_PREPARE = "Returns 0; or -1 if the parameters are invalid, and then model->fault says why:"
_ZERO_LOST = "a probability that was 0 at export must stay 0, since it is skipped"
_POINTWISE = "A function returns 0, or -1 for invalid data or parameters; its results are then NaN."
_SEQUENCE = (
    "A function returns -INFINITY for data of probability zero, and NaN for invalid data or parameters. "
    "Its posteriors are then NaN, and its states -1."
)


class Interface:
    """The names and signatures that the header, the source and the self-test share."""

    def __init__(self, library: ExportLibrary, prefix: str) -> None:
        self.library, self.prefix = library, prefix
        programs = library.programs
        self.statics, self.fields, self._members = Identifiers(), Identifiers(), Identifiers()
        types = [f"{prefix}_{each}" for each in ("parameters", "model", "state", "defaults")]
        statics = [self.statics(each.name, each.name) for each in programs]
        self.names = Identifiers([*types, *statics, "state", "next", "loglik", "steps", "i"])
        self.places = {
            tensor: member_of("model", self._members(tensor, tensor.name), tensor)
            for tensor in library.coefficients.program.outputs
        }
        self.faults = [*library.coefficients.faults, *[_ZERO_LOST] * bool(library.zeros)]
        self.functions = {program.name: CFunction(program, self.places) for program in programs}

    def name(self, item: Column | Output) -> str:
        return self.names((isinstance(item, Output), item.label), item.label)

    def work(self, name: str) -> str:
        return f"{self.prefix}_{name}_work".upper()

    def header(self) -> list[str]:
        library, prefix = self.library, self.prefix
        rules = [text.format(p=prefix) for text in _CONVENTION]
        rules += ["", _POINTWISE if library.pointwise else f"{_SEQUENCE} {library.arithmetic}"]
        arguments = library.coefficients.arguments
        fields = [_member(self.fields(each.label, each.label), each.tensor) for each in arguments]
        members = [_member(self._members(tensor, ""), tensor) for tensor in self.places]
        lines = [
            *comment([*library.opening(), "", *rules, "", *library.describe_data(self.name)]),
            f"#ifndef {prefix.upper()}_H_INCLUDED",
            f"#define {prefix.upper()}_H_INCLUDED",
            "",
            "#include <stdint.h>",
            "",
            *_only_in_cpp('extern "C" {'),
            "",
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
        for routine in library.routines:
            outputs = [f" {self.name(each)}{_extent(each, 'T')}: {each.meaning}" for each in routine.outputs]
            macro = self._work_macro(routine.name, routine.attempts, "T")
            lines += ["", *comment([routine.summary, *outputs]), macro, *self.signature(routine, ";")]
        if library.stepper:
            lines += ["", *self._step_declarations(library.stepper)]
        return [*lines, "", *_only_in_cpp("}"), "", "#endif"]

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
        inputs = [f"const {type_of(each.tensor)} *{self.name(each)}" for each in self.library.columns]
        outputs = [f"{type_of(each.tensor)} *{self.name(each)}" for each in routine.outputs]
        return self._declaration(routine.name, ["int64_t T", *inputs, *outputs], tail)

    def _declaration(self, name: str, arguments: Sequence[str], tail: str) -> list[str]:
        head = f"{'int' if self.library.pointwise else 'double'} {self.prefix}_{name}"
        return call(head, [f"const {self.prefix}_model *model", *arguments, "double *work"], tail)

    def _step_declarations(self, stepper: Stepper) -> list[str]:
        p, window = self.prefix, stepper.history + 1
        held = [_member(self.names(x, x.name), x, [] if x.shape else [1]) for x in stepper.carried]
        held += [_member(self.name(each), each.tensor, [window]) for each in self.library.columns]
        outputs = [f" {self.name(each)}{_extent(each)}: {each.meaning}" for each in stepper.outputs]
        summary = (
            "Filter one step. Gives the log-likelihood of all steps so far, and this step's posteriors. "
            "If the result is not finite, the state is left as it was."
        )
        return [
            f"/* All that {p}_step remembers. A sequence starts from a state of all zeros. */",
            *_struct(f"{p}_state", ["int64_t steps;", "double loglik;", *held]),
            "",
            *comment([summary, *outputs]),
            self._work_macro("step", [stepper.opening, stepper.resuming], window),
            *self.step_signature(stepper, ";"),
        ]

    def step_signature(self, stepper: Stepper, tail: str = "") -> list[str]:
        inputs = [
            f"{'const double *' if each.tensor.shape else type_of(each.tensor) + ' '}{self.name(each)}"
            for each in self.library.columns
        ]
        outputs = [f"double *{self.name(each)}" for each in stepper.outputs]
        return self._declaration("step", [f"{self.prefix}_state *state", *inputs, *outputs], tail)


def member_of(struct: str, member: str, tensor: Tensor) -> Place:
    return Place(f"{struct}->{member}", scalar=not tensor.shape)


def _extent(output: Output, rows: str = "") -> str:
    """An output's dimensions; for a step, those of its first entry."""
    shape = () if output.scalar else output.tensor.shape[0 if rows else 1 :]
    return "".join(f"[{size}]" for size in (rows, *shape) if size)


def _member(name: str, tensor: Tensor, lead: Sequence[int] = ()) -> str:
    sizes = " * ".join(map(str, [*lead, *tensor.shape]))
    return f"{type_of(tensor)} {name}[{sizes}];" if sizes else f"{type_of(tensor)} {name};"


def _struct(name: str, members: Sequence[str]) -> list[str]:
    return ["typedef struct {", *indent(members or ["char unused;"]), f"}} {name};"]


def _only_in_cpp(line: str) -> list[str]:
    return ["#ifdef __cplusplus", line, "#endif"]
