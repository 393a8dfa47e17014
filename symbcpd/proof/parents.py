"""The values that a node's parents can take together."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy as sp

from symbcpd.errors import Error
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network
from symbcpd.network.probes import probes
from symbcpd.network.stationary import cpd_at, stationary_parameters
from symbcpd.network.variables import Variable
from symbcpd.symbolic.balls import sign
from symbcpd.symbolic.numbers import real_values

_MAX_TRIES = 300  # rows evaluated in the search for one joint value
_LATER_STEPS = 3

States = Mapping[Variable, int]
Place = tuple[str, int]
"""A node's name, and a step."""


def bounds(network: Network, parents: Sequence[Variable], states: States) -> list[tuple[Variable, Any, Any]]:
    """(variable, lo, hi) for scalar parents and their ancestors in one step; the ends may hold ancestors."""
    known = {parent.name: at for parent, at in states.items() if not parent.lag}
    found, pending = {}, [parent for parent in parents if not parent.lag]
    while pending:
        node = network.nodes[(variable := pending.pop()).name]
        if node.name in found or node.cpd is None or node.reach or node.size:
            continue
        choices = ([known[p.name]] if p.name in known else range(len(p.coordinates)) for p in node.cpd.finite)
        rows = list(itertools.islice(itertools.product(*choices), _MAX_TRIES))
        supports = {node.cpd.row(row).substitute(network.values).support[:2] for row in rows}
        if len(supports) == 1 and len(rows) < _MAX_TRIES:
            ends = sp.Tuple(*supports.pop())
            found[node.name] = (variable, ends[0], ends[1])
            pending += [parent for parent in node.cpd.numeric if ends.has(parent.symbol)]
    return list(found.values())


def can_occur(network: Network, cpd: Cpd, states: States, point: Mapping[str, sp.Expr]) -> bool:
    """Whether values of all ancestors are found under which the parents' `states` and `point` are possible.

    Possible means of positive probability or density. `point` may give parameters and ancestors too.
    """
    node = network.nodes[cpd.variable.name]
    first = node.reach if node.initial is not None and cpd is node.cpd else 0
    is_dynamic = any(each.reach for each in network.nodes.values())
    variables = {each.label: each for each in (*network.nodes.values(), *cpd.parents) if not each.states}
    for step in range(first, first + (_LATER_STEPS if is_dynamic and cpd is node.cpd else 1)):
        given: dict[Place, Any] = {(p.name, step - p.lag): sp.Integer(at) for p, at in states.items()}
        for variable in variables.values():
            if any(symbol.name in point for symbol in variable.symbols):
                typical = next(probes(network, [variable]))
                values = tuple(point.get(symbol.name, typical[symbol]) for symbol in variable.symbols)
                given[variable.name, step - variable.lag] = values if variable.size else values[0]
        if _Ancestry(network, point).explains(given, list(given)):
            return True
    return False


class _Ancestry:
    """A depth-first search for values of the ancestors."""

    def __init__(self, network: Network, point: Mapping[str, sp.Expr]) -> None:
        self.network, self.point, self.tries = network, point, 0

    def explains(self, given: dict[Place, Any], pending: list[Place]) -> bool:
        """Whether ancestors can be given values under which each `pending` value in `given` is possible."""
        if not pending:
            return True
        (name, step), *rest = pending
        try:
            cpd = self._cpd(name, step)
        except Error:  # there is no stationary start
            return False
        if cpd is None:
            return self.explains(given, rest)
        places = [(parent.name, step - parent.lag) for parent in cpd.parents]
        for values in self._choices(cpd, [given.get(place) for place in places]):
            self.tries += 1
            if self.tries > _MAX_TRIES:
                return False
            if self._allows(cpd, values, given[name, step]):
                new = {at: value for at, value in zip(places, values, strict=True) if at not in given}
                if self.explains(given | new, [*rest, *new]):
                    return True
        return False

    def _cpd(self, name: str, step: int) -> Cpd | None:
        if step < 0:
            return self.network.nodes[name].prior
        # Floats will do: a stationary table is solved for without subtraction, so its zeros are exact.
        used = (self.network.parameters[each] for each in stationary_parameters(self.network))
        return cpd_at(self.network, name, step, floats=all(each.value is not None for each in used))

    def _choices(self, cpd: Cpd, known: list[Any]) -> Iterator[tuple[Any, ...]]:
        """Joint values of a CPD's parents to try, keeping those that are `known`."""
        options = []
        for parent, value in zip(cpd.parents, known, strict=True):
            if value is not None:
                options.append([value])
            elif parent.states:
                options.append(list(map(sp.Integer, range(len(parent.states)))))
            else:
                points = probes(self.network, [parent])
                options.append([tuple(at.values()) if parent.size else at[parent.symbol] for at in points])
        return itertools.product(*options)

    def _allows(self, cpd: Cpd, values: Sequence[Any], own: Any) -> bool:
        """Whether the node's `own` value is possible given these values of its parents."""
        chosen, numbers = dict(zip(cpd.parents, values, strict=True)), dict[sp.Basic, Any]()
        for parent in cpd.numeric:
            numbers |= zip(parent.symbols, chosen[parent] if parent.size else [chosen[parent]], strict=True)
        try:
            with real_values():
                row = cpd.row([int(chosen[parent]) for parent in cpd.finite])
                stated = {s: self.point[str(s)] for s in row.free_symbols if str(s) in self.point}
                row = row.substitute(stated | numbers).substitute(self.network.values)
                row = row.substitute(dict.fromkeys(row.free_symbols, sp.S.Half))
                if row.size is None and row.spreads == (0,) and row.mean is not None:  # a point mass
                    return sign(row.mean - own) == 0
                return sign(row.density(own)) == 1
        except Error:
            return False
