"""Rewrites of array programs. `hoisting` comes first, and `loops.lowering` has the order for native code.

A *plain* program is one whose formulas are reduced to `ir.primitives`. Unless it says otherwise, a gain
such as "1.8x" is the CPU time without a rewrite over that with it, on the models of benchmarks/kernels.py.
"""
