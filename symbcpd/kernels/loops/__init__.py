"""The loop form (`form`), from which C and LLVM are printed, and the way to it. Start at `lowering`.

A *lane* is one element of a SIMD vector. Lanes lie along one sequence's axes, or hold a *group* of sequences.
Gains in comments are measured as in `passes`.
"""
