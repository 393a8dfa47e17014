"""Dates and times in data, and the order and spacing of the steps that they give.

`dates` reads one column as times, `columns` finds those that may be the data's clock, and `spacing` counts
the steps between rows. `timeline` applies them to a table (start there), and `streams` to successive calls.
"""
