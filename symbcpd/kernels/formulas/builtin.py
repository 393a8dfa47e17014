"""Formulas at one point as a built-in function of CPython. A call through ctypes takes ten times as long.

It takes floats and integers, and sequences of them. Other calls, and points where the formulas do not hold,
go to `fallback`.
"""

import ctypes
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from symbcpd.kernels.formulas.layout import Arguments, Block, Layout, arranged
from symbcpd.kernels.formulas.native import point_source
from symbcpd.kernels.formulas.plain import PlainFormulas
from symbcpd.kernels.llvm import jit
from symbcpd.kernels.llvm.printer import DATA_POINTER, LlvmModule

_FASTCALL_WITH_KEYWORDS = 0x82
_TYPES = {"float": float, "float64": np.float64, "int": int}
_API = {
    "PyFloat_FromDouble": "ptr (double)",
    "PyLong_AsLongLongAndOverflow": "i64 (ptr, ptr)",
    "PyTuple_GetItem": "ptr (ptr, i64)",
    "PyObject_CallObject": "ptr (ptr, ptr)",
    "PyObject_Vectorcall": "ptr (ptr, ptr, i64, ptr)",
    "PySequence_GetItem": "ptr (ptr, i64)",
    "PySequence_Size": "i64 (ptr)",
    "PyErr_Clear": "void ()",
    "Py_DecRef": "void (ptr)",
    "Py_BuildValue": "ptr (ptr, ...)",
}
# An object's type is the last word of its header, and a float's value follows that.
_HELPERS = f"""
define internal i1 @read(ptr %object, ptr %into) #0 {{
  %overflow = alloca i32
  %field = getelementptr i8, ptr %object, i64 {DATA_POINTER - 8}
  %type = load ptr, ptr %field
  %python = icmp eq ptr %type, @type.float
  %numpy = icmp eq ptr %type, @type.float64
  %either = or i1 %python, %numpy
  br i1 %either, label %real, label %other
real:
  %data = getelementptr i8, ptr %object, i64 {DATA_POINTER}
  %value = load double, ptr %data
  store double %value, ptr %into
  ret i1 true
other:
  %is_whole = icmp eq ptr %type, @type.int
  br i1 %is_whole, label %whole, label %unknown
whole:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  %rounded = sitofp i64 %number to double
  store double %rounded, ptr %into
  %sign = load i32, ptr %overflow
  %fits = icmp eq i32 %sign, 0
  ret i1 %fits
unknown:
  ret i1 false
}}
; Follows the indices in %path, up to a -1. There it reads a number, or checks a %length that is not -1.
define internal i1 @read_in(ptr %object, ptr %path, i64 %length, ptr %into) #0 {{
  %index = load i64, ptr %path
  %is_there = icmp slt i64 %index, 0
  br i1 %is_there, label %there, label %deeper
there:
  %is_number = icmp slt i64 %length, 0
  br i1 %is_number, label %number, label %list
number:
  %is_read = call i1 @read(ptr %object, ptr %into)
  ret i1 %is_read
list:
  %size = call i64 @PySequence_Size(ptr %object)
  %fits = icmp eq i64 %size, %length
  br i1 %fits, label %right, label %wrong
deeper:
  %item = call ptr @PySequence_GetItem(ptr %object, i64 %index)
  %failed = icmp eq ptr %item, null
  br i1 %failed, label %wrong, label %inside
inside:
  %rest = getelementptr i64, ptr %path, i64 1
  %found = call i1 @read_in(ptr %item, ptr %rest, i64 %length, ptr %into)
  call void @Py_DecRef(ptr %item)
  ret i1 %found
right:
  ret i1 true
wrong:
  call void @PyErr_Clear()
  ret i1 false
}}
define internal ptr @array(ptr %self, i64 %maker, ptr %values, i64 %bytes) #0 {{
  %make = call ptr @PyTuple_GetItem(ptr %self, i64 %maker)
  %array = call ptr @PyObject_CallObject(ptr %make, ptr null)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %end, label %fill
fill:
  %field = getelementptr i8, ptr %array, i64 {DATA_POINTER}
  %data = load ptr, ptr %field
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %values, i64 %bytes, i1 false)
  br label %end
end:
  ret ptr %array
}}"""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


# CPython reads a definition even as it frees the function, so these few bytes are never freed.
_definitions: list[_MethodDefinition] = []
_NEW = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


def builtin(
    formulas: PlainFormulas, arguments: Arguments, layout: Layout, fallback: Callable[..., Any]
) -> Callable[..., Any]:
    module, inputs = LlvmModule(jit.host()), range(len(formulas.inputs))
    result, text, makers = _result(layout)
    # Each variable is read, and the length of each list is checked.
    reads = [*((place, -1) for place in arguments.places), *arguments.lengths]
    paths = ([f"i64 {k}" for k in (*place[1:], -1)] for place, _ in reads)
    lines = [
        *(f"@path{at} = private constant [{len(x)} x i64] [{', '.join(x)}]" for at, x in enumerate(paths)),
        "define ptr @call(ptr %self, ptr %args, i64 %count, ptr %names) #0 {",
        f"%x = alloca double\n%out = alloca [{len(formulas.outputs)} x double]",
        f"%counted = icmp eq i64 %count, {len(arguments.names)}\n%unnamed = icmp eq ptr %names, null",
        "%ok0 = and i1 %counted, %unnamed",
    ]
    for at, (place, length) in enumerate(reads):
        reader = (
            f"@read_in(ptr %object{at}, ptr @path{at}, i64 {length}, "
            if len(place) > 1 or length >= 0
            else f"@read(ptr %object{at}, "
        )
        lines += [
            f"br i1 %ok{at}, label %read{at}, label %other\nread{at}:",
            f"%at{at} = getelementptr ptr, ptr %args, i64 {place[0]}\n%object{at} = load ptr, ptr %at{at}",
            f"%ok{at + 1} = call i1 {reader}ptr %x)\n%x{at} = load double, ptr %x",
        ]
    lines += [
        f"br i1 %ok{len(reads)}, label %compute, label %other\ncompute:",
        f"%holds = call i1 @point({''.join(f'double %x{at}, ' for at in inputs)}ptr %out)",
        "br i1 %holds, label %give, label %other\ngive:",
        *result,
        "ret ptr %result\nother:",
        "%fallback = call ptr @PyTuple_GetItem(ptr %self, i64 0)",
        "%found = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr %names)",
        "ret ptr %found\n}",
        f'@format = private constant [{len(text) + 1} x i8] c"{text}\\00"',
        *(f"@type.{name} = external global i8" for name in _TYPES),
        *(f"declare {signature.replace(' ', f' @{name}', 1)}" for name, signature in _API.items()),
    ]
    imports = {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _API}
    imports |= {f"type.{name}": id(each) for name, each in _TYPES.items()}
    source = module.source([point_source(module, formulas), _HELPERS, *lines])
    handle = jit.link(source, jit.host(), ["call"], imports=imports)
    _definitions.append(definition := _MethodDefinition(b"formula", handle["call"], _FASTCALL_WITH_KEYWORDS))
    new = _NEW(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(definition), (fallback, *makers, handle), None)


def _result(layout: Layout) -> tuple[list[str], str, list[Callable[..., np.ndarray]]]:
    """The lines that make %result from %out, their format for Py_BuildValue, and what makes each array."""
    lines, values, makers, serial = list[str](), list[str](), list[Callable[..., np.ndarray]](), count()

    def place(at: int) -> str:
        lines.append(f"%place{(n := next(serial))} = getelementptr double, ptr %out, i64 {at}")
        return f"%place{n}"

    def one(at: int) -> str:
        lines.append(f"%value{len(values)} = load double, ptr {place(at)}")
        values.append(f"double %value{len(values)}")
        return "d"

    def block(each: Block) -> str:
        makers.append(np.empty(each.shape).copy)
        arguments = f"ptr %self, i64 {len(makers)}, ptr {place(each.start)}, i64 {8 * each.size}"
        lines.append(f"%value{len(values)} = call ptr @array({arguments})")
        values.append(f"ptr %value{len(values)}")
        return "N"

    text = arranged(
        layout, one, block, lambda kind, parts: ("[{}]" if kind is list else "({})").format("".join(parts))
    )
    if text == "d":
        lines.append(f"%result = call ptr @PyFloat_FromDouble({values[0]})")
    else:
        lines.append(f"%result = call ptr (ptr, ...) @Py_BuildValue({', '.join(['ptr @format', *values])})")
    return lines, text, makers
