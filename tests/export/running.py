"""Exported files, run in other processes that cannot import the package."""

import ctypes
import importlib.util
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import symbcpd as sc

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]


def model(parameters=None, title="", **nodes):
    return sc.Model.from_dict({"title": title, "parameters": parameters or {}, "nodes": nodes})


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def run_c(folder, name, main=None):
    """Run the self-test, and then `main` if there is one; give the numbers that it prints."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    output_of(["cc", *STRICT, "-c", f"{name}.c"], folder)
    if shutil.which("c++"):
        output_of(
            ["c++", "-std=c++11", *STRICT[1:-1], "-fsyntax-only", f"{name}.c", f"{name}_test.c"], folder
        )
    output_of(["cc", *STRICT, f"{name}_test.c", f"{name}.o", "-lm"], folder)
    assert output_of(["./a.out"], folder).endswith("ok\n")
    if main is None:
        return None
    includes = "".join(f"#include <{each}.h>\n" for each in ("complex", "math", "stdio", "stdlib"))
    show = '#define show(x) printf("%.17g\\n", (double)(x))\n'
    (folder / "main.c").write_text(f'{includes}#include "{name}.h"\n{show}int main(void) {{\n{main}\n}}\n')
    output_of(["cc", *STRICT, "main.c", f"{name}.o", "-lm"], folder)
    return [float(line) for line in output_of(["./a.out"], folder).split()]


class Loaded:
    """A Gaussian filter's C export in this process, for a hidden node `X`. Its functions take columns."""

    def __init__(self, kernel, folder, dtype="float64", **options):
        if not shutil.which("cc"):
            pytest.skip("there is no C compiler")
        self.header, self.source, _ = (
            each.read_text() for each in kernel.export("c", folder, name="m", dtype=dtype, **options)
        )
        output_of(["cc", *STRICT[:-1], "-O1", "-shared", "-fPIC", "m.c", "-lm", "-o", "m.so"], folder)
        self._library, self._real = ctypes.CDLL(str(folder / "m.so")), np.dtype(dtype)
        self._size, self._model = kernel.network.nodes["X"].size or 1, np.zeros(10_000)
        self._hidden = re.findall(r"\*(\w+)_mean", self.header.rpartition("*model,")[2])
        self.prepare()

    def prepare(self, *values):
        """The parameters' values, in the order of their struct."""
        given = (
            np.array(values, self._real).ctypes
            if values
            else ctypes.byref(ctypes.c_char.in_dll(self._library, "m_defaults"))
        )
        return self._library.m_prepare(self._model.ctypes, given)

    def _function(self, name):
        function = getattr(self._library, f"m_{name}")
        function.restype = np.ctypeslib.as_ctypes_type(self._real)
        return function

    def _arrays(self, rows, columns):
        columns = [
            np.ascontiguousarray(x, None if np.asarray(x).dtype.kind == "i" else self._real) for x in columns
        ]
        results = [np.zeros((rows, self._size**k), self._real) for _ in self._hidden for k in (1, 2)]
        return columns, results, 2 * self._hidden.index("X"), np.zeros(2000 * (rows + 9))

    def __call__(self, name, *columns):
        """The log-likelihood, and the means and covariances of X."""
        columns, results, at, work = self._arrays(rows := len(columns[0]), columns)
        if name != "step":
            arrays = (each.ctypes for each in (*columns, *results, work))
            return self._function(name)(self._model.ctypes, ctypes.c_int64(rows), *arrays), *results[
                at : at + 2
            ]
        step, state = self._function(name), np.zeros(2000)
        for t in range(rows):
            values = (
                x[t].ctypes if x.ndim > 1 else np.ctypeslib.as_ctypes_type(x.dtype)(x[t]) for x in columns
            )
            loglik = step(
                self._model.ctypes, state.ctypes, *values, *(x[t].ctypes for x in results), work.ctypes
            )
        return loglik, *results[at : at + 2]


def run_python(folder, modules, script):
    """Run each module's self-test and then `script`, and give what it leaves in `result`."""
    is_jax = any(name.endswith("_jax") for name in modules)
    for library in {name.rpartition("_")[2] for name in modules} & {"jax", "torch"}:
        if not importlib.util.find_spec(library):
            pytest.skip(f"{library} is not installed")
    lines = [
        "import json, sys",
        "sys.modules['symbcpd'] = sys.modules['sympy'] = None",
        "import numpy as np",
        *(["import jax", "jax.config.update('jax_enable_x64', True)"] if is_jax else []),
        *(f"import {name}; {name}.self_test()" for name in modules),
        script,
        "print(json.dumps(result, default=lambda array: np.asarray(array).tolist()))",
    ]
    return json.loads(
        output_of([sys.executable, "-W", "error::RuntimeWarning", "-c", "\n".join(lines)], folder)
    )


def c_list(values):
    return ", ".join(map(repr, np.ravel(values).tolist())).replace("nan", "NAN")
