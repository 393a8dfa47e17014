"""A network and its unified network, by listing every joint state in mpmath.

A node is (states, parents, row). `row(*parents' values)` gives a finite node's probabilities, or with
`states` None a density as a function. A node that is always given has the row None.
"""

from itertools import product

import mpmath

mp = mpmath.mp.clone()
mp.dps = 150


def number(value):
    return mp.mpf(str(value))


def conditional(nodes, name, values, width=None):
    """The node's probability or density at `values`; with a width, that of its normalised UCPD."""
    states, parents, row = nodes[name]
    own = [values[parent] for parent in parents]
    if row is None:
        return 1
    if width is None:
        return row(*own)[states.index(values[name])] if states else row(*own)(values[name])

    def weight(variable, a, b):
        sd = number(width[variable] if isinstance(width, dict) else width)
        return mp.exp(-((number(a) - number(b)) ** 2) / (2 * sd**2))

    above = below = 0
    for centre in product(*(nodes[p][0] or [values[p]] for p in parents)):
        height = mp.fprod(
            weight(p, a, b) for p, a, b in zip(parents, own, centre, strict=True) if nodes[p][0]
        )
        if states is None:
            above, below = above + height * row(*centre)(values[name]), below + height
            continue
        for state, probability in zip(states, row(*centre), strict=True):
            above += height * probability * weight(name, state, values[name])
            below += height * probability * mp.fsum(weight(name, state, other) for other in states)
    return above / below


def joint(nodes, evidence, width=None):
    """(values, probability) for each joint state of the nodes that are not given, which must be finite."""
    hidden = [name for name in nodes if name not in evidence]
    for states in product(*(nodes[name][0] for name in hidden)):
        values = evidence | dict(zip(hidden, states, strict=True))
        yield values, mp.fprod(conditional(nodes, name, values, width) for name in nodes)


def posterior(nodes, name, evidence, width=None):
    """The node's posterior, and the probability of the evidence."""
    listed = list(joint(nodes, evidence, width))
    masses = [mp.fsum(p for values, p in listed if values[name] == state) for state in nodes[name][0]]
    total = mp.fsum(masses)
    return [mass / total for mass in masses] if total else None, total


def posterior_error(nodes, name, evidence, width):
    own, other = (posterior(nodes, name, evidence, each)[0] for each in (None, width))
    return mp.fsum(abs(a - b) for a, b in zip(own, other, strict=True)) / 2


def divergence(nodes, width, inputs=None):
    pairs = zip(joint(nodes, inputs or {}), joint(nodes, inputs or {}, width), strict=True)
    return mp.fsum(p * mp.log(p / q) for (_, p), (_, q) in pairs if p)
