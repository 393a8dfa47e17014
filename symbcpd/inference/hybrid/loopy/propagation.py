"""Loopy belief propagation, on the factor graph that has one factor for each node's UCPD."""

from functools import reduce
from typing import Any

import numpy as np

from symbcpd.errors import DataError, Error
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.hybrid.loopy.messages import DensityMessage, LikelihoodMessage, MixtureReducer, log_sum
from symbcpd.inference.hybrid.loopy.potentials import Potential
from symbcpd.inference.hybrid.loopy.updates import FactorUpdate
from symbcpd.inference.hybrid.options import Tuning
from symbcpd.inference.hybrid.structure import pruned, refuse_partial, unknown
from symbcpd.network.ancestry import ancestors, linked
from symbcpd.network.graph import Network
from symbcpd.symbolic.values import spell

_UNCHANGED = 1e-14


class _Impossible(Exception):
    """The named node's factor has no mass."""


class Loopy:
    """The method. It is exact on a tree of finite and linear-Gaussian factors, if no message is reduced."""

    name = "loopy belief propagation"

    def __init__(self, network: Network, question: Question, settings: Settings, tuning: Tuning) -> None:
        self.network, self.question, self.tuning = (network := pruned(network, question)), question, tuning
        if joints := [target for target in question.targets if not isinstance(target, str)]:
            raise Error(
                f"belief propagation gives no joint such as {joints[0]!r:.200}. Ask for each node, or leave "
                "out `method`."
            )
        refuse_partial([node.name for node in unknown(network, question) if node.name in question.observed])
        self.hidden = frozenset(network.nodes).difference(question.observed)
        nodes = (node for node in map(network.node, network.order) if not node.input)
        self.potentials = {node.name: Potential(network, node, self.hidden, settings) for node in nodes}
        self.informed = ancestors(network, [*question.observed, *question.soft])
        """The nodes with evidence at or below them. Only these send messages to their parents."""
        families = [{name, *each.parents} & self.hidden for name, each in self.potentials.items()]
        # In a graph with no loop, each link joins two groups.
        links = sum(len(family) - 1 for family in families if family)
        self.is_tree = links == len(self.hidden) - len(linked(self.hidden, families))
        self.has_exact_steps = all(each.is_exact for each in self.potentials.values())

    def __call__(self, evidence: Evidence) -> Answer:
        runs = [_MessagePassing(self, evidence, case) for case in range(evidence.cases.rows)]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            logliks = np.array([run.propagate() for run in runs])
        nodes: dict[Any, Any] = {}
        for target in map(str, self.question.targets):
            found = [run.result(target) for run in runs]
            is_finite = self.network.nodes[target].states
            nodes[target] = (
                np.array(found) if is_finite else MeanCov(*map(np.array, zip(*found, strict=True)))
            )
        is_exact = np.array([run.is_lossless and run.converged for run in runs])
        facts = {
            "stderr": np.where(is_exact, 0, np.nan),
            "converged": np.array([run.converged for run in runs]),
            "iterations": np.array([run.sweeps for run in runs]),
            "change": np.array([run.change for run in runs]),
        }
        guarantee = "exact" if is_exact.all() else "estimated"
        return Answer(logliks, nodes, accuracy=Accuracy(guarantee, facts, {}))

    def describe(self) -> str:
        fitted = [name for name, each in self.potentials.items() if not each.is_exact]
        facts = {
            "method": self.name,
            "graph": f"{len(self.potentials):,} factors, with {'no loop' if self.is_tree else 'loops'}",
            "fitted": ", ".join(fitted),
            "settings": ", ".join(f"{name}={value}" for name, value in self.tuning._asdict().items()),
        }
        return "\n".join(f"{label:<12}{fact:.1000}" for label, fact in facts.items() if fact)


class _MessagePassing:
    """The messages of one case. A sweep sends densities down to children, and then likelihoods back up."""

    def __init__(self, plan: Loopy, evidence: Evidence, case: int) -> None:
        self.plan, self.nodes, self.place = plan, plan.network.nodes, evidence.place(case)
        self.known = {
            name: column[case] if self.nodes[name].states else np.atleast_1d(column[case])
            for name, column in evidence.cases.columns.items()
        }
        self.soft = {name: weights[case] for name, weights in evidence.soft.items()}
        self.reducer = MixtureReducer(plan.tuning.components)
        self.densities: dict[str, Any] = {}
        """From each hidden node's own factor."""
        self.likelihoods: dict[str, dict[str | None, Any]] = {name: {} for name in plan.hidden}
        """To each hidden node, from each child's factor; and from None, its soft evidence."""
        self.beliefs: dict[str, Any] = {}
        self.sweeps, self.change, self.converged = 0, np.inf, False

    @property
    def is_lossless(self) -> bool:
        return self.plan.is_tree and self.plan.has_exact_steps and not self.reducer.lossy

    def propagate(self) -> float:
        """Bethe's estimate of the log-likelihood, which on a tree is exact."""
        plan, fixed = self.plan, 0.0
        for name, weights in self.soft.items():
            if name in self.known:
                fixed += np.log(weights[self.known[name]])
            else:
                self.likelihoods[name][None] = np.log(weights)
        try:
            if fixed == -np.inf:
                raise _Impossible(next(iter(self.soft)))
            while not self.converged and self.sweeps < plan.tuning.iterations:
                # Where nothing is approximated, evidence crosses a tree in a bounded number of sweeps.
                loglik = self._sweep(0 if self.is_lossless else plan.tuning.damping)
                self.sweeps += 1
                self.change = self._update_beliefs()
                if self.is_lossless:
                    self.converged = self.change <= _UNCHANGED or self.sweeps > len(plan.hidden)
                else:
                    self.converged = self.change <= plan.tuning.tolerance
        except _Impossible as culprit:
            if plan.question.targets:
                raise DataError(self._impossible(str(culprit))) from None
            self.converged = True
            return -np.inf
        return fixed + loglik

    def _impossible(self, name: str) -> str:
        def finding(given: str) -> str:
            node, value = self.nodes[given], self.known[given]
            return f"{given}={spell(node.states[value]) if node.states else value.squeeze().tolist()}"

        findings = ", ".join([*map(finding, self.known), *map("the soft evidence on {}".format, self.soft)])
        verdict = "exactly 0" if self.plan.has_exact_steps else "0 as far as these messages can tell"
        return (
            f"{self.place} is impossible: the probability of {findings:.1000} is {verdict}, as node {name!r} "
            "shows, so there is no posterior. Correct the evidence, or the model's zeros."
        )

    def _density(self, name: str, without: str | None = "") -> Any:
        """A node's normalised density given all its messages, except that from the child `without`."""
        density = self.densities[name]
        others = [each for child, each in self.likelihoods[name].items() if child != without]
        if self.nodes[name].states:
            density = density + np.sum(others, axis=0)
            total = log_sum(density)
        else:
            for likelihood in _gathered(others):
                density = self.reducer.density(density.times(likelihood))
            total = log_sum(np.append(density.logs, -np.inf))
        if total == -np.inf:
            raise _Impossible(name)
        return density - total if self.nodes[name].states else density.scaled(-total)

    def _likelihood(self, name: str) -> Any:
        """The product of the messages from a hidden node's children and soft evidence, or None."""
        if not (messages := list(self.likelihoods.get(name, {}).values())):
            return None
        if self.nodes[name].states:
            return np.sum(messages, axis=0)
        total, *others = _gathered(messages)
        for other in others:
            total = self.reducer.likelihood(total.times(other), self.densities[name])
        return total

    def _update(self, name: str, child: Any = None) -> FactorUpdate:
        potential = self.plan.potentials[name]
        parents = {parent: self._density(parent, name) for parent in potential.parents}
        return FactorUpdate(potential, self.known, parents, child, self.reducer)

    def _sweep(self, damping: float) -> float:
        """Send every message once, and return the sum of the factors' `log_total`."""
        plan, loglik = self.plan, 0.0
        for name in (name for name in plan.potentials if name in plan.hidden):
            if plan.potentials[name].parents or name not in self.densities:
                self.densities[name] = self._update(name).to_child()
        for name in (name for name in reversed(plan.potentials) if name in plan.informed):
            if (child := self._likelihood(name)) is None and name in plan.hidden:
                continue
            update = self._update(name, child)
            if (total := update.log_total) == -np.inf:
                raise _Impossible(name)
            loglik += total
            for parent in update.parents:
                self.likelihoods[parent][name] = self._message(update, parent, damping)
        return loglik

    def _message(self, update: FactorUpdate, parent: str, damping: float) -> Any:
        """The damped message to a parent, scaled to have expectation 1 under the parent's density.

        With that scale, the product of the factors' totals is the likelihood.
        """
        density, old = update.parents[parent], self.likelihoods[parent].get(update.node.name)
        if self.nodes[parent].states:
            logs = update.to_finite(parent)
            if damping and old is not None:  # The logs are averaged, so that a zero is a zero at once.
                logs = logs - log_sum(logs + density)
                logs = np.where(old > -np.inf, (1 - damping) * logs + damping * old, logs)
            return logs - log_sum(logs + density)
        message = update.to_continuous(parent, (self.beliefs.get(parent) or density.moments)[0])
        if damping and old is not None:
            message = _scaled(message, density).toward(old, damping)
        return _scaled(message, density)

    def _update_beliefs(self) -> float:
        """Recompute the beliefs, and return the largest change, as `Tuning.tolerance` measures it."""
        change = 0.0
        for name in self.plan.hidden:
            density, old = self._density(name), self.beliefs.get(name)
            new = self.beliefs[name] = np.exp(density) if self.nodes[name].states else density.moments
            if old is None:
                change = np.inf
            elif self.nodes[name].states:
                change = max(change, np.abs(new - old).max())
            else:
                sds, were = np.sqrt(np.diag(new[1])), np.sqrt(np.diag(old[1]))
                changes = np.maximum(np.abs(new[0] - old[0]), np.abs(sds - were))
                change = max(change, np.where(changes > _UNCHANGED * np.abs(new[0]), changes / sds, 0).max())
        return float(change)

    def result(self, name: str) -> Any:
        if name in self.beliefs:
            return self.beliefs[name]
        value, node = self.known[name], self.nodes[name]
        return np.eye(len(node.states))[value] if node.states else (value, np.zeros((len(value),) * 2))


def _scaled(message: LikelihoodMessage, density: DensityMessage) -> LikelihoodMessage:
    total = log_sum(density.logs[:, None] + message.smoothed(*density[1:])[0])
    return message._replace(logs=message.logs - total)


def _gathered(messages: list[LikelihoodMessage]) -> list[LikelihoodMessage]:
    """The same product, with all that have one component multiplied together first."""
    single = [each for each in messages if len(each.logs) == 1]
    several = [each for each in messages if len(each.logs) != 1]
    return [reduce(LikelihoodMessage.times, single), *several] if single else several
