"""What all inference engines share. Start at `engine`, the interface, and `runtime`, which runs programs.

- What is asked and answered: `problem`, `questions`, `results`, `description`, `equations`.
- From a CPD to expressions: `coefficients`, `cases`, `factors`, `conditions`, `parameter_map`.
- Around a run: `missing`, `faults`, `streaming`.
- Moments and mixtures: `moments`, `density_moments`, `peaks`, `mixture_reduction`.
"""
