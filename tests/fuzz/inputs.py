"""Random inputs for the parsers. Each case is a (reader, content) pair that its generator's seed decides."""

import json
import os
import re
from functools import cache
from pathlib import Path

from symbcpd.formats.models import example_paths
from symbcpd.network.distributions.families import FAMILIES

FORMATS = Path(__file__).parent.parent / "formats"
LARGEST_SEED = 20_000

UNARY = """exp log sqrt sin cos tan cot sec csc asin acos atan sinh cosh tanh coth sech csch asinh acosh atanh
    Abs sign floor ceiling erf erfc gamma loggamma factorial zeta Not Min integer""".split()  # noqa: SIM905
BINARY = ["beta", "binomial", "polygamma", "atan2", "Min", "Max", "Eq", "Lt", "And", "Or", "log"]
OPERATORS = ["+", "-", "*", "/", "^", "*", "+", "^", "@", "<", "==", ">=", "&", "|"]
NUMBERS = [
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "-2.5",
    "1/3",
    "40",
    "1999",
    "999999",
    "1e-400",
    "1e30",
    "1e999",
    "pi",
    "oo",
]
NAMES = ["a", "u", "C", "C", "K", "N", "x", "v[A]", "v[0]", "M[A, N]", "V[1]"]
ODDITIES = ["v", "M", "M[A]", "V", "A", "True", "'a'", "[1, 2]", "[0.5, 0.5]", "X[t-1]", "`a b`"]
DISTRIBUTIONS = {name: len(family.parameters) for name, family in FAMILIES.items()}
DISTRIBUTIONS |= {"Categorical": 1, "Softmax": 1, "MultivariateNormal": 2}
SCRAPS = [
    *("", " ", "\n", "\r", "\0", "\\", "é", "∞", "²", "٣", "\u2028", "\ufeff", "nan", "inf", "-0", "1e9999"),
    *("9" * 5000, "999999999", "100000", "(" * 500, "[" * 2000, "<a>" * 2000, "/*", "//", "&x;", "<!--"),
    *"()[]{}<>,;|=\"'`%#.-^",
]
_WORD = re.compile(r"[\w.]+|\s+|.", re.DOTALL)


def formula(random, depth):
    def part():
        return formula(random, depth - 1)

    kind = random.random()
    if depth <= 0 or kind < 0.2:
        return random.choice(random.choices([NUMBERS, NAMES, ODDITIES], [10, 6, 1])[0])
    if kind < 0.5:
        return f"({part()} {random.choice(OPERATORS)} {part()})"
    if kind < 0.78:
        return f"{random.choice(UNARY)}({part()})"
    if kind < 0.89:
        return f"{random.choice(BINARY)}({part()}, {part()})"
    if kind < 0.94:
        return f"Piecewise(({part()}, {part()} < {part()}), ({part()}, True))"
    if kind < 0.96:
        ends = f"{formula(random, 0)}, {formula(random, 0)}"
        return f"{random.choice(['Integral', 'Sum'])}({part()}, (x, {ends}))"
    return f"[{part()}, {part()}]" if kind < 0.99 else f"{part()}[{formula(random, 0)}]"


def distribution(random, depth=3):
    kind = random.random()
    if kind < 0.08:
        parts = f"{distribution(random, 1)}, {distribution(random, 1)}"
        return f"Mixture([{formula(random, 1)}, 0.5], [{parts}])"
    if kind < 0.16:
        return f"Density({formula(random, 2)}, x, {formula(random, 0)}, {formula(random, 0)})"
    name = random.choice(list(DISTRIBUTIONS))
    arguments = (formula(random, depth) if random.random() < 0.6 else "1" for _ in range(DISTRIBUTIONS[name]))
    return f"{name}({', '.join(arguments)})"


def junk(random, depth=2):
    kind = random.random()
    if depth and kind < 0.3:
        return [junk(random, depth - 1) for _ in range(random.randrange(3))]
    if depth and kind < 0.4:
        keys = random.sample(["a", "b", "a, 1", "1", "value", "shape", "rule"], random.randrange(3))
        return {key: junk(random, depth - 1) for key in keys}
    plain = [0, 1, 2, 0.5, -1, 10**30, float("inf"), True, None, "", "A", "given", "stationary", "\ud800"]
    return random.choice([*plain, formula(random, 1), distribution(random, 1)])


def mutated(random, text):
    """With a few words or runs of words dropped, repeated or replaced."""
    words = _WORD.findall(text) or [""]
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        start = random.randrange(len(words))
        span = slice(start, start + random.choice([0, 1, 1, 1, 1, 2, 5, 40, len(words)]))
        elsewhere = random.randrange(len(words))
        options = [
            [""],
            words[span] * random.choice([2, 2, 30]),
            words[elsewhere : elsewhere + random.choice([1, 1, 9])],
            [random.choice(SCRAPS)],
            [random.choice(NUMBERS)],
        ]
        words[span] = random.choice(options)
        words = words[:100_000] or [""]
    return "".join(words)


def formulas(random):
    kind = random.random()
    if kind < 0.3:
        return "formula", formula(random, 4)
    if kind < 0.45:
        return "formula", mutated(random, formula(random, 3))
    if kind < 0.8:
        return "node", {"cpd": distribution(random)}
    if kind < 0.9:
        chance = formula(random, 3)
        return "node", {"states": 2, "cpd": [chance, f"1 - {chance}"]}
    keys = random.sample(["cpd", "states", "parents", "size", "initial", "prior", "input"], 2)
    return "node", {"states": 2, "cpd": [0.5, 0.5]} | {
        key: junk(random) for key in keys[: random.randint(1, 2)]
    }


@cache
def _certificates():
    return [path.read_text("utf-8") for path in sorted((FORMATS / "released").glob("*.json"))]


def certificates(random):
    text = random.choice(_certificates())
    if random.random() < 0.1:
        return ".json", _encoded(random, mutated(random, text))
    stated, other = json.loads(text), json.loads(random.choice(_certificates()))
    steps, kind = stated["steps"], random.random()
    step, borrowed = random.choice(steps), random.choice(other["steps"])

    def changed(text):
        """Most often still a formula, so that it reaches the checker."""
        words = _WORD.findall(text)
        places = [at for at, word in enumerate(words) if word.isalnum() and words[at + 1 : at + 2] != ["("]]
        if not places or random.random() < 0.2:
            return mutated(random, text)
        words[random.choice(places)] = f"({formula(random, random.randrange(3))})"
        return "".join(words)

    if kind < 0.3:
        stated["claim"] = changed(stated["claim"])
    elif kind < 0.4:
        stated["assumptions"] = [changed(each) for each in stated["assumptions"] or ["s > 0"]]
    elif kind < 0.7:
        step = random.choice([each for each in steps if each["given"]] or steps)
        step["given"] = [changed(each) if random.random() < 0.6 else each for each in step["given"]]
    elif kind < 0.9:
        at = steps.index(step)
        steps[at : at + random.randrange(2)] = random.choice(
            [[], [borrowed], [step | {"rule": borrowed["rule"]}]]
        )
    else:
        owner = random.choice([stated, step])
        owner[random.choice(list(owner))] = junk(random)
    return ".json", json.dumps(stated).encode()


@cache
def _networks():
    paths = [*(FORMATS / "samples").iterdir(), FORMATS / "released" / "model.toml", *example_paths().values()]
    if folder := os.environ.get("SYMBCPD_TEST_DATA"):
        paths += (path for path in Path(folder, "networks").iterdir() if path.stat().st_size < LARGEST_SEED)
    by_suffix = {}
    for path in sorted(paths, key=lambda path: path.name):
        by_suffix.setdefault(path.suffix, []).append(path.read_text("utf-8", "replace"))
    return by_suffix


def networks(random):
    suffix = random.choice(sorted(_networks()))
    text = mutated(random, random.choice(_networks()[suffix]))
    return random.choice(sorted(_networks())) if random.random() < 0.03 else suffix, _encoded(random, text)


def _encoded(random, text):
    content = bytearray(text.encode(random.choices(["utf-8", "utf-16", "cp1252"], [30, 1, 1])[0], "replace"))
    if content and random.random() < 0.05:
        content[random.randrange(len(content))] = random.randrange(256)
    return bytes(content)


GENERATORS = {"formulas": formulas, "certificates": certificates, "networks": networks}
