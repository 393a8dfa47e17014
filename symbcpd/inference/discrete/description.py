"""The text of `Kernel.plan` for a finite model."""

from symbcpd.inference.core.description import listing
from symbcpd.inference.core.factors import Factor, Lookup
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.fallbacks import semirings_for
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, entries
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import StepPlan
from symbcpd.kernels.ir.tensors import Scope


def describe(method: str, problem: Problem, settings: Settings) -> str:
    """The plan's nodes, cost and semirings, followed by the sums of one step."""
    plan, observed = problem.plan, problem.situation.observed
    summed = [axis.name for axis in plan.current]
    used = {*summed, *observed}
    unused = [name for name in problem.network.nodes if name not in used]
    semirings = (
        semiring.name + " with point masses" * semiring.ranked for semiring in semirings_for(problem)
    )
    facts = {
        "method": f"{method} (exact)",
        "observed": ", ".join(observed),
        "summed out": ", ".join(summed),
        "left out": ", ".join(unused),
        "message": plan.carried and f"{_names(plan.carried)} ({entries(plan.carried):,} entries)",
        "first steps": len(plan.first) and f"{len(plan.first)}, planned apart",
        "each step": f"{plan.steady.order.cost:,} products, and tables of up to {plan.largest:,} entries",
        "arithmetic": "; where that fails, ".join(semirings),
    }
    return "\n".join([listing(facts, settings), "", *_contractions(plan.steady)])


def _names(scope: Scope) -> str:
    return ", ".join(axis.name for axis in scope)


def _label(factor: Factor) -> str:
    if isinstance(factor, Lookup):
        if factor.node is None:
            return f"evidence({_names(factor.scope)})" if factor.tensors else "1"
        return f"P({factor.node})" + " without its zeros" * (factor.support is not None)
    return " * ".join(f"P({term.node})" for term in factor.terms)


def _contractions(step: StepPlan) -> list[str]:
    passes_on = bool(step.order.scope(step.order.root))
    last = "message" if passes_on else "likelihood"
    labels = {MESSAGE: "message" if passes_on else "1"} | {
        slot: _label(each) for slot, each in enumerate(step.factors, MESSAGE + 1)
    }
    lines = []
    for number, contraction in enumerate(step.order.contractions, 1):
        name = labels[len(labels)] = last if len(labels) == step.order.root else f"table{number}"
        total = "" if contraction.summed is None else f"sum over {contraction.summed.name} of "
        product = " * ".join(labels[slot] for slot in contraction.inputs if labels[slot] != "1") or "1"
        lines.append(f"{name}({_names(contraction.scope)}) = {total}{product}")
    return lines
