"""The other ways to run or print a program: interpreters, NumPy and C."""
