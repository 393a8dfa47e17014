"""Dates and times in data, and the order and spacing of steps that they give."""
