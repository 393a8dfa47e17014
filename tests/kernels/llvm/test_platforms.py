"""Linking, and what differs between systems. `.ci/other-platforms` runs these on Windows and Arm too."""

import math
import subprocess
import sys

import numpy as np
import pytest

from symbcpd.kernels.llvm import jit


def run_alone(script):
    """A fault of the linker aborts the whole interpreter."""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_kernel_links_beside_a_3_gb_array():
    printed = run_alone("""
import mmap
import numpy as np
import sympy as sp
from symbcpd.kernels.llvm import jit
from symbcpd.kernels.ir.program import Let, Program, Tensor
from symbcpd.kernels.runners import prepare

compile_source, kept = jit.compile_source, []

def compile_then_crowd(*arguments):
    # Fill the gaps in the address space, put the array after them, and free a few pages on its far side.
    code = compile_source(*arguments)
    blocks = [mmap.mmap(-1, 2**bits) for bits in range(24, 11, -1) for _ in range(64)]
    kept.extend([blocks, np.empty(3 * 2**30, np.uint8)])
    for block in blocks[-10 - 2 * free_pages : -10 : 2]:
        block.close()
    return code

jit.compile_source = compile_then_crowd
x, y = Tensor("x"), Tensor("y")
for free_pages in (1, 2):
    program = Program(inputs=[x], body=[Let(y[()], sp.sin(x[()]) + 0.375)], outputs=[y])
    print(prepare(program, "native").bind({})({"x": [1.0]})["y"][0])
""")
    assert [*map(float, printed.split())] == pytest.approx([math.sin(1) + 0.375] * 2, rel=1e-15)


@pytest.mark.parametrize("optimised", [False, True])
def test_a_frame_of_many_pages_with_calls_to_the_c_library(optimised):
    """Windows must probe such a frame with `__chkstk`, and passes arguments in other registers."""
    source = """
declare double @atan2(double, double)
define void @prelude(ptr %frame) nounwind { ret void }
define void @body(ptr %frame) nounwind {
    %stack = alloca [8192 x double]
    %values = load ptr, ptr %frame, align 1
    %x = load double, ptr %values
    store volatile double %x, ptr %stack
    %y = load volatile double, ptr %stack
    %angle = call double @atan2(double %y, double 2.5)
    store double %angle, ptr %values
    ret void
}"""
    library, values = jit.load(source, jit.host(), optimised), np.array([1.5])
    library.body(values.ctypes.data.to_bytes(8, sys.byteorder))
    assert values[0] == pytest.approx(math.atan2(1.5, 2.5), rel=1e-15)
