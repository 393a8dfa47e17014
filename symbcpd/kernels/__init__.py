"""Array programs, and the ways to run and print them. Nothing here knows of probability.

Write a program with `ir`, and run it with `runners`. `passes`, `loops` and `llvm` make native code.
"""
