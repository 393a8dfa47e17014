"""The table of families. To add a family, add one `@entry` to a module here: every layer reads this table.

`record.Family` says what each field means. A family that `sympy.stats` also has takes the same arguments in
the same order. `tests/network/test_family_proofs.py` proves each entry's mean, variance and stable form from
its density. `saddle_point`, `in_floats`, `tails` and `variates` hold the parts that entries share,
and `regrouping` brings the saddle-point form to a user's own formula.
"""

from symbcpd.network.distributions.families import angles, counts, half_line, real_line  # noqa: F401
from symbcpd.network.distributions.families.table import FAMILIES

__all__ = ["FAMILIES"]
