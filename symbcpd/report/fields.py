"""The report on a model as plain values, under the names that the Python results have."""

import math
from dataclasses import replace
from typing import Any

import sympy as sp

from symbcpd.divergence.result import Closed, Divergence
from symbcpd.report.findings import AtWidth, Findings, Given, NodeFindings, WholeFindings
from symbcpd.report.mathematics import number, plain
from symbcpd.report.model import case_of
from symbcpd.symbolic.writing import write
from symbcpd.ucpd.leak.bounds import upper_text
from symbcpd.ucpd.leak.safety import Safety

_MOST_BUMPS = 1024
_MOST_TERMS = 64


def fields(findings: Findings) -> dict[str, Any]:
    """The report as JSON values: formulas as text of the formula language, long numbers as decimal text."""
    network, options, recursions = findings.network, findings.options, findings.recursions
    found = {
        "title": network.title,
        "dynamic": network.dynamic,
        "digits": options.digits,
        "notes": [f"{place}: {note}" for place, note in network.notes.items()],
        "nodes": {each.node.name: _node(each, options.digits) for each in findings.nodes},
    }
    if findings.whole is not None:
        found |= _whole(findings.whole)
    if findings.paper:
        found["paper"] = {
            printed.node: [each._asdict() for each in lines] for printed, lines in findings.paper
        }
    if findings.results:
        smoothed = findings.results["smoothed"]
        found |= {"loglik": smoothed.loglik, "loglik_guarantee": smoothed.guarantee}
    if isinstance(recursions, str):
        return found | {"recursions": {"reason": recursions}}
    if recursions is not None:
        texts = {name: _text(getattr(recursions, name), plain) for name in ("forward", "backward")}
        return found | {"recursions": {"observed": recursions.observed, **texts}}
    return found


def _whole(whole: WholeFindings) -> dict[str, Any]:
    bounds = [
        {"value": None, "reason": bound}
        if isinstance(bound, str)
        else {"value": bound.text, "over": bound.over}
        for _, bound in whole.bounds
    ]
    found: dict[str, Any] = {"posterior_bound": bounds[0]} | (
        {"posterior_bounds": bounds} if bounds[1:] else {}
    )
    if whole.widest is not None:
        found |= {"widest": number(whole.widest.width), "widest_over": whole.widest.over}
    return found


def _safety(found: Safety | str) -> dict[str, Any]:
    if isinstance(found, str):
        return dict.fromkeys(("safe", "safe_width", "leak", "error_bound"))
    return {
        "safe": found.is_safe,
        "safe_width": number(found.safe_width),
        "leak": upper_text(found.leak),
        "error_bound": None if found.error is None else upper_text(found.error),
    }


def _text(value: Any, printer: Any = write) -> Any:
    if isinstance(value, sp.Basic):
        return printer(value)
    return None if value is None else [_text(part, printer) for part in value]


def _node(found: NodeFindings, digits: int) -> dict[str, Any]:
    node = found.node
    described: dict[str, Any] = {"kind": node.kind, "case": case_of(node)}
    described |= {
        "states": node.states and list(node.shown_states),
        "parents": [p.label for p in node.parents],
    }
    if node.written is None or found.proof is None:
        return described
    sweep = [_at_width(each, digits) for each in found.sweep]
    described |= {"cpd": _text(node.written.expr) if sweep[0]["coefficients"] else None}
    described |= {"verdict": found.proof.verdict, **sweep[0], "rows_left": found.rows_left}
    described |= {"sweep": sweep} if len(sweep) > 1 else {}
    if found.widest is not None:
        width, over, guarantee = found.widest
        described |= {"widest": number(width), "widest_over": over, "widest_guarantee": guarantee}
    return described


def _at_width(found: AtWidth, digits: int) -> dict[str, Any]:
    ucpd = found.ucpd
    count = math.prod(len(axis.coordinates) for axis in ucpd.axes)
    small = count <= _MOST_BUMPS
    return {
        "width": _text(ucpd.widths[0] if len(set(ucpd.widths)) == 1 else ucpd.widths or None),
        "scale": ucpd.scale,
        "expr": _text(ucpd.expr if count <= _MOST_TERMS else ucpd.indexed_sum),
        "factor": _text(ucpd.factor),
        "coefficients": _text(ucpd.coefficients) if small else None,
        "alpha": _text(ucpd.alpha) if small or ucpd.node.states else None,
        "proof": {"verdict": ucpd.proof.verdict, "claim": ucpd.proof.claim},
        "error": None if isinstance(found.error, str) else found.error.text(digits),
        "error_over": found.error if isinstance(found.error, str) else found.error.over,
        "error_guarantee": None if isinstance(found.error, str) else found.error.guarantee,
        **(_safety(found.safety) | ({} if ucpd.axes else {"safe": True})),
        "kl": list(map(_kl_fields, found.givens, found.kls)),
    }


def _kl_fields(given: Given, kl: Divergence | str) -> dict[str, Any]:
    if isinstance(kl, str):
        return {"given": given, "value": None, "reason": kl}
    # Where there is a value, a closed form would add a sum over every bump, at a cost to match.
    return {"given": given} | (kl if kl.value is None else replace(kl, closed=Closed)).fields()
