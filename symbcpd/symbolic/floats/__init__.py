"""Formulas rewritten for floating point, so that they neither cancel nor leave its range."""
