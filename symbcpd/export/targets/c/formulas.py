"""A `FormulaLibrary` as C: a header, its source, and a program that tests them."""

from collections.abc import Iterator

from symbcpd.export.formulas import FormulaLibrary, name_of
from symbcpd.export.targets.c.header import guarded
from symbcpd.export.targets.c.self_test import checking_program
from symbcpd.export.targets.c.source import definition, source_file
from symbcpd.kernels.backends.c import CFunction, Place
from symbcpd.kernels.backends.c_syntax import Identifiers, Syntax, call, comment, for_each
from symbcpd.kernels.ir.program import Let, Program, Tensor

# Besides those that printed code calls, these are declared by the headers that the three files include.
_TAKEN = """
    main out check failures tolerance largest_error i found expected printf puts remove rename gamma y0 y1 yn
    j0 j1 jn cbrt exp2 fdim fma fmax fmin fmod hypot log2 log10 logb nan remainder rint round trunc
"""


class _Printer:
    def __init__(self, library: FormulaLibrary, prefix: str) -> None:
        self._library, self._prefix, self._syntax = library, prefix, Syntax(library.dtype)
        names = Identifiers(_TAKEN.split())
        self._public = {each: names(each, name_of(prefix, each)) for each in library.functions}
        formals = Identifiers(["out", *self._public.values()])
        pairs = zip(library.formulas.inputs, library.arguments.labels, strict=True)
        self._places = {tensor: Place(formals(tensor, label), scalar=True) for tensor, label in pairs}
        self._formals = [each.name for each in self._places.values()]

    def files(self) -> list[list[str]]:
        library, declarations, definitions = self._library, [], []
        for function in library.functions:
            body = self._body(function)
            about = f"{self._summary(function)} It takes about {-(-body.stack // 16) * 16} bytes of stack."
            declarations += [*comment([about]), *self._signature(function, ";"), ""]
            definitions.append(definition(self._signature(function), self._formals, body.lines))
        opening = library.opening(self._prefix)
        return [
            [*comment([*opening, "", "Link with -lm."]), *guarded(self._prefix, declarations[:-1])],
            source_file(opening, self._prefix, self._syntax, definitions),
            checking_program(self._prefix, "with 90 digits", library.dtype, [*self._checks()]),
        ]

    def _returns(self, function: str) -> bool:
        return function == "value" and self._library.layout == 0

    def _summary(self, function: str) -> str:
        rows, columns = len(self._library.formulas.formulas), len(self._formals)
        if function == "jacobian":
            return f"The derivative of result i in argument j goes to out[{columns} * i + j], for i < {rows}."
        return (
            "The formula above." if self._returns(function) else f"The {rows} results go to `out`, in order."
        )

    def _signature(self, function: str, tail: str = "") -> list[str]:
        real, name = self._syntax.real, self._public[function]
        formals = [f"{real} {each}" for each in self._formals]
        if self._returns(function):
            return call(f"{real} {name}", formals or ["void"], tail)
        return call(f"void {name}", [*formals, f"{real} *out"], tail)

    def _body(self, function: str) -> CFunction:
        outputs, returns = self._library.plain(function).outputs, self._returns(function)
        out = Tensor("out", [] if returns else [len(outputs)])
        body = [Let(out[() if returns else at], each) for at, each in enumerate(outputs)]
        program = Program(parameters=list(self._places), body=body, outputs=[out])
        places = self._places | ({} if returns else {out: Place("out")})
        return CFunction(program, places, self._syntax, has_work=False)

    def _checks(self) -> Iterator[str]:
        library, syntax = self._library, self._syntax
        for function, name in self._public.items():
            for point, expected in zip(
                library.points.tolist(), library.expected[function].tolist(), strict=True
            ):
                values = list(map(syntax.literal, point))
                if self._returns(function):
                    yield from call(
                        "check", [f'"{name}"', f"{name}({', '.join(values)})", repr(expected[0])], ";"
                    )
                    continue
                lines = [
                    *Syntax().array("static const double expected", expected),
                    f"{syntax.real} found[{len(expected)}];",
                    *call(name, [*values, "found"], ";"),
                    for_each(len(expected), f'check("{name}", found[i], expected[i]);'),
                ]
                yield from ["{", *(f"    {line}" for line in lines), "}"]


def formula_files(library: FormulaLibrary, prefix: str) -> list[list[str]]:
    return _Printer(library, prefix).files()
