"""Inference in which a plate is an axis: each class's formulas run on arrays, and no ground node is made."""
