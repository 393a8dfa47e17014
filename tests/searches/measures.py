"""Every divergence between every two scalar families on one kind of support, against mpmath.

Run `python -m tests.searches.measures 3` for three draws of the parameters for each.
"""

import random
import sys
from itertools import product
from typing import NamedTuple

import symbcpd as sc
from tests.oracles import measures as oracle

MEASURES = [
    ("kl", None),
    ("renyi", "0.3"),
    ("renyi", "2"),
    ("jensen_shannon", None),
    ("hellinger", None),
    ("total_variation", None),
    ("cross_entropy", None),
]
PLACE, SCALE, SHAPE, CHANCE, TRIALS = (-2, 2), (0.4, 3), (0.5, 5), (0.1, 0.9), range(5, 61)
KINDS = {
    "line": {
        "Normal": (PLACE, SCALE),
        "Laplace": (PLACE, SCALE),
        "Logistic": (PLACE, SCALE),
        "Cauchy": (PLACE, SCALE),
        "StudentT": ((1, 9), PLACE, SCALE),
        "Gumbel": (PLACE, SCALE),
        "SkewNormal": (PLACE, SCALE, (-4, 4)),
    },
    "half-line": {
        "Exponential": (SCALE,),
        "Gamma": (SHAPE, SCALE),
        "ChiSquared": (range(1, 10),),
        "InverseGamma": (SHAPE, SCALE),
        "InverseGaussian": (SCALE, SHAPE),
        "LogNormal": ((-1, 1), (0.3, 1.5)),
        "Weibull": (SCALE, (0.6, 3)),
        "HalfNormal": (SCALE,),
        "Pareto": (SCALE, SHAPE),
    },
    "interval": {"Beta": (SHAPE, SHAPE), "Uniform": ((0, 0.4), (0.6, 1))},
    "circle": {"VonMises": ((-3, 3), (0.2, 8)), "WrappedCauchy": ((-3, 3), CHANCE)},
    "counts": {
        "Poisson": ((0.5, 30),),
        "Geometric": (CHANCE,),
        "NegativeBinomial": ((0.5, 12), CHANCE),
        "Bernoulli": (CHANCE,),
        "Binomial": (TRIALS, CHANCE),
        "BetaBinomial": (TRIALS, SHAPE, SHAPE),
        "Hypergeometric": (range(61, 120), TRIALS, TRIALS),
    },
}


def text_of(family, *args):
    names = ("loc=", "scale=") if family == "Gumbel" else [""] * len(args)
    return f"{family}({', '.join(f'{name}{each}' for name, each in zip(names, args, strict=True))})"


class Case(NamedTuple):
    kind: str
    name: str
    order: str | None
    p: tuple
    q: tuple

    def ours(self, **options):
        options |= {"order": self.order} if self.order else {}
        return getattr(sc, self.name)(text_of(*self.p), text_of(*self.q), **options)

    def reference(self):
        return oracle.divergence(self.name, oracle.law(*self.p), oracle.law(*self.q), self.order)

    def fault(self, found, truth):
        """What is wrong with a result, if anything."""
        if found.guarantee not in ("exact", "enclosed") or found.digits < 30:
            return f"{self}: only {found}"
        if _differs(found, truth):  # mpmath's own estimate of its error is at times too low
            with oracle.mp.workdps(60):
                if _differs(found, truth := self.reference()):
                    return f"{self}: {found}, but mpmath gives {truth}"
        return None

    def __str__(self):
        return f"{self.name}{f'[{self.order}]' if self.order else ''}({text_of(*self.p)}, {text_of(*self.q)})"


def _differs(found, truth):
    slack = abs(truth) * oracle.mp.mpf("1e-31") + oracle.mp.mpf("1e-38") if truth < oracle.inf else 0
    is_near = found.value == truth or abs(truth - found.value) <= slack
    return not (is_near and found.lower <= truth + slack and truth - slack <= found.upper)


def cases(seed):
    """Each measure on each ordered pair, with parameters of its own, so that no cache knows them."""
    draw = random.Random(seed)

    def member(family, ranges):
        values = (
            draw.choice(each) if isinstance(each, range) else round(draw.uniform(*each), 2) for each in ranges
        )
        return family, *values

    for kind, families in KINDS.items():
        for p, q, (name, order) in product(families.items(), families.items(), MEASURES):
            yield Case(kind, name, order, member(*p), member(*q))


def search(chosen):
    for case in chosen:
        try:
            fault = case.fault(case.ours(), case.reference())
        except sc.Error as error:
            fault = f"{case}: {error}"
        if fault:
            yield fault


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1):
        for fault in search(cases(seed)):
            print(fault, flush=True)
