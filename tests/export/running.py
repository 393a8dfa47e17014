"""Exported files, run in other processes that cannot import the package."""

import importlib.util
import json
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


def run_python(folder, modules, script):
    """Run each module's self-test and then `script`, and give what it leaves in `result`."""
    is_jax = any(name.endswith("_jax") for name in modules)
    if is_jax and not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed")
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
