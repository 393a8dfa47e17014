"""The M-steps that were derived for a model's parameters."""

from collections.abc import Mapping

import sympy as sp

from symbcpd.report.document import Block, DisplayedFormula, Paragraph

_MOST_SHOWN = 30


def update_blocks(updates: Mapping[sp.Expr, sp.Expr]) -> list[Block]:
    lead = Paragraph(
        "The derived M-step, in which E sums over the data, weighted by the posterior. A regression's "
        "coefficients are solved for together, by least squares, and variances follow from the new means:"
    )
    shown = [DisplayedFormula((leaf, " = ", new)) for leaf, new in updates.items()][:_MOST_SHOWN]
    more = [Paragraph(f"There are {len(updates) - _MOST_SHOWN:,} more.")] * (len(updates) > _MOST_SHOWN)
    return [lead, *shown, *more] if updates else []
