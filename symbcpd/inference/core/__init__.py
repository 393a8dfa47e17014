"""What all inference engines share. Start at `engine`, the interface, and `runtime`, which runs programs.

- What is asked and answered: `problem`, `results`, `description`; and over time, `missing` and `streaming`.
- From a CPD to expressions: `coefficients`, `cases`, `factors`, `parameter_map`.
- Moments and mixtures: `moments`, `density_moments`, `peaks`, `mixture_reduction`.
"""
