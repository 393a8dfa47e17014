"""A finite model's plan as text, and its recursions as equations: the plan in a semiring of SymPy sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import DataError
from symbcpd.inference.core.description import Equation, Read, Recursions, listing
from symbcpd.inference.core.factors import Factor, Lookup
from symbcpd.inference.core.problem import axis_of
from symbcpd.inference.core.runtime import LOGLIK, Attempt, Settings
from symbcpd.inference.discrete.fallbacks import semirings_for
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, entries
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import StepPlan
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.log_semirings import Logarithmic
from symbcpd.inference.discrete.recursions.passes import Adjoints, ContractionSweep
from symbcpd.inference.discrete.recursions.semirings import Semiring, SemiringElement
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry, t
from symbcpd.kernels.ir.tensors import Scope, axes_of
from symbcpd.network.graph import Network
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute

ALPHA, BETA = sp.Function("alpha"), sp.Function("beta")


def _names(scope: Scope) -> str:
    return ", ".join(axis.name for axis in scope)


def describe(method: str, problem: Problem, settings: Settings) -> str:
    """The plan's nodes, cost and semirings, followed by the sums of one step."""
    plan, observed = problem.plan, problem.situation.observed
    summed = [axis.name for axis in plan.current]
    unused = [name for name in problem.network.nodes if name not in summed and name not in observed]
    semirings = (each.name + " with point masses" * each.ranked for each in semirings_for(problem))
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


def _label(factor: Factor) -> str:
    if isinstance(factor, Lookup):
        if factor.node is None:
            return f"evidence({_names(factor.scope)})" if factor.tensors else "1"
        return f"P({factor.node})" + " without its zeros" * (factor.support is not None)
    return " * ".join(f"P({term.node})" for term in factor.terms)


def _contractions(step: StepPlan) -> list[str]:
    passes_on = bool(step.order.scope(step.order.root))
    last = "message" if passes_on else "likelihood"
    labels = dict(enumerate(["message" if passes_on else "1", *map(_label, step.factors)], MESSAGE))
    lines = []
    for number, contraction in enumerate(step.order.contractions, 1):
        name = labels[len(labels)] = last if len(labels) == step.order.root else f"table{number}"
        total = "" if contraction.summed is None else f"sum over {contraction.summed.name} of "
        product = " * ".join(labels[slot] for slot in contraction.inputs if labels[slot] != "1") or "1"
        lines.append(f"{name}({_names(contraction.scope)}) = {total}{product}")
    return lines


class Probability(sp.Function):
    """P(value | parents) in the CPD of the node that the first argument names."""

    def _parts(self, show: Callable[[sp.Basic], str]) -> tuple[str, str]:
        node, value, *parents = self.args
        own = show(value) if value.is_Symbol else f"{show(sp.Symbol(node.name))} = {show(value)}"
        return own, ", ".join(map(show, parents))

    def _sympystr(self, printer: Any) -> str:
        own, given = self._parts(printer._print)
        return f"P({own} | {given})" if given else f"P({own})"

    def _pretty(self, printer: Any) -> Any:
        return printer.emptyPrinter(self)

    def _latex(self, printer: Any) -> str:
        own, given = self._parts(printer._print)
        return rf"P\left({own} \mid {given}\right)" if given else rf"P\left({own}\right)"


class FiniteEquation(Equation):
    def explicit(self) -> sp.Eq:
        """The equation with each P(... | ...) replaced by its CPD's formula."""
        network = self._step.problem.network
        formulas = {each: _formula(network, each.args[0].name) for each in self.rhs.atoms(Probability)}
        return sp.Eq(self.lhs, _filled(self.rhs, formulas), evaluate=False)


def recursions(problem: Problem, read: Read) -> Recursions:
    """The forward and backward equations of the plan's steady step."""
    plan, network = problem.plan, problem.network
    lagged = (node.lagged(lag) for node in network.nodes.values() for lag in range(len(plan.first) + 1))
    axes = {axis_of(variable): variable.position for variable in lagged if variable.states}
    symbols = {axis: axes[axis] for axis in plan.layout if axis in axes}
    before, after = ALPHA(t - 1, *plan.incoming), BETA(t, *plan.carried)
    semiring = _Symbolic(network=network, symbols=symbols)
    sweep = ContractionSweep(Block(), semiring, plan.steady, SemiringElement(before))

    def equation(left: sp.Expr, right: SemiringElement, forward: bool) -> Equation:
        step = _FiniteStep(problem, read, forward)
        return FiniteEquation.of(left.xreplace(symbols), right.value.xreplace(symbols), step)

    forward = equation(ALPHA(t, *plan.carried), sweep.table(sweep.order.root), True)
    earlier = Adjoints(sweep, SemiringElement(after)).adjoint(MESSAGE)
    backward = equation(BETA(t - 1, *plan.incoming), earlier, False)
    return Recursions(forward, backward, problem.situation.observed)


@dataclass(frozen=True, kw_only=True)
class _Symbolic(Semiring):
    """The semiring whose factors are `Probability` terms, and whose sums are SymPy `Sum`s."""

    network: Network
    symbols: Mapping[sp.Symbol, sp.Symbol]

    def lift(self, block: Block, factor: Factor) -> tuple[SemiringElement, sp.Expr]:
        names = [factor.node] if isinstance(factor, Lookup) else [term.node for term in factor.terms]
        return SemiringElement(sp.Mul(*(self._probability(name) for name in names if name))), sp.S.Zero

    def _probability(self, name: str) -> sp.Expr:
        node = self.network.nodes[name]
        return Probability(sp.core.symbol.Str(name), *map(self._value, (node, *node.parents)))

    def _value(self, variable: Variable) -> sp.Symbol:
        summed = variable.states and axis_of(variable) in self.symbols
        return axis_of(variable) if summed else variable.position if variable.states else variable.symbol

    def total(
        self, block: Block, scope: Scope, weight: SemiringElement, support: Entry | None = None
    ) -> SemiringElement:
        limits = [(axis, 0, axis.size - 1) for axis in axes_of(weight.value) if axis not in scope]
        return SemiringElement(sp.Sum(weight.value, *limits)) if limits else weight


def _filled(expr: sp.Expr, formulas: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    if isinstance(expr, sp.Sum):
        # Sum's constructor would fold all the Piecewise factors into one, with a branch for each combination.
        total = sp.Expr.__new__(sp.Sum, _filled(expr.function, formulas), *expr.limits)
        total.is_commutative = True
        return total
    if expr.is_Mul:
        return sp.Mul(*(_filled(part, formulas) for part in expr.args))
    return formulas.get(expr, expr)


def _formula(network: Network, name: str) -> sp.Expr:
    cpd: Any = network.nodes[name].cpd
    formula = cpd.expr
    for variable in (cpd.variable, *cpd.finite):
        if variable.states and variable.position != variable.symbol:
            cases = [substitute(formula, variable.at(at)) for at in range(len(variable.states))]
            formula = sp.Piecewise(*((each, sp.Eq(variable.position, at)) for at, each in enumerate(cases)))
    return formula


@dataclass(frozen=True, repr=False)
class _FiniteStep:
    """The step that an equation describes, as a callable that runs on NumPy."""

    problem: Problem
    read: Read
    forward: bool

    def __call__(self, message: Any, values: Mapping[str, Any] | None = None, /, **named: Any) -> np.ndarray:
        plan, semiring = self.problem.plan, Logarithmic()
        shape = tuple(axis.size for axis in plan.carried)
        message = np.asarray(message, dtype=float)
        if message.shape != shape or not (message >= 0).all():
            raise DataError(f"the message must be an array of shape {shape}, with no negative entry.")
        attempt = Attempt(self.problem, Settings("numpy"), programs.one_step, semiring, self.forward)
        name = semiring.message(plan.carried).value.tensor.name
        rows = len(plan.first) + 1
        with np.errstate(divide="ignore"):
            inputs = self._window({**(values or {}), **named}, rows) | {name: np.log(message)[None]}
        outputs = attempt(inputs, np.array([rows]), rows)
        return np.exp(outputs[name][0] + outputs[LOGLIK.name][0])

    def _window(self, values: Mapping[str, Any], rows: int) -> dict[str, np.ndarray]:
        """Columns as long as the lags reach, with `values` in place and any valid value elsewhere."""
        nodes, observed = self.problem.network.nodes, self.problem.situation.observed
        planned = [nodes[name] for name in observed if not nodes[name].input]
        current = self.problem.plan.current
        planned += [node for node in nodes.values() if node.states and axis_of(node) in current]
        needed = [each for node in planned for each in (node, *node.parents) if each.name in observed]
        if absent := sorted({each.label for each in needed} - set(values)):
            raise DataError(f"the step needs a value for {', '.join(absent):.200}. Give it by that name.")
        valid = {name: nodes[name].states or [np.zeros(nodes[name].size or ())] for name in observed}
        columns = {name: [each[0]] * rows for name, each in valid.items()}
        for variable in needed:
            columns[variable.name][-1 - variable.lag] = values[variable.label]
        checked = self.read(columns).columns if columns else {}
        return {tensor: checked[name] for tensor, name in self.problem.columns.items()}
