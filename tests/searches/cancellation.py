"""Formulas that cancel, against mpmath at 1,000 digits.

Run: python -m tests.searches.cancellation COUNT [FIRST_SEED]
"""

import random
import sys
from collections import Counter

import mpmath

from tests.export.running import model

# Each is positive, and small where X is small and positive.
NEAR_ZERO = """
log(1 + X); 1 - exp(-X); sqrt(1 + X) - 1; exp(X) - 1; (1 + X)^a - 1; 1 - (1 + X)^(-a); 1 - cos(X)
cosh(X) - 1; sqrt(a^2 + X) - a; (1 + X)^3 - 1; (1 + X)^12 - 1; (8 + X)^(1/3) - 2; 1 - 1/(1 + X)
1 - 1/sqrt(1 + X); 2^X - 1; a*exp(X) - a; exp(a + X) - exp(a); log(a + X) - log(a); log(2 + X) - log(2)
log((a + X)/a); (a + X)^a - a^a; 1 - (a/(a + X))^a; exp(X) - exp(-X); 2/(1 + exp(-X)) - 1
1/(1 + exp(-X)) - 1/2; log(cosh(X)); 1 - erfc(X); 1 - 0.3*exp(-X) - 0.7*exp(-2*X); 1 - exp(-X)/(1 + X)
1e-30 + 1 - exp(-X); 1 - (1 - 1e-30)*exp(-X); acosh(1 + X); exp(X) - 1 - X; X - log(1 + X)
1 - (1 + X)*exp(-X); X - sin(X); 1 - sin(X)/X; X - (1 - exp(-a*X))/a; X - tanh(X); exp(X) + exp(-X) - 2
sqrt(1 + X) - sqrt(1/(1 + X)); log(1 + X + X^2); log((1 + exp(X))/2); erf(a + X) - erf(a)
atan(a + X) - atan(a); tanh(a + X) - tanh(a); 1 - exp(-X)*cos(X); X*a + 1 - exp(-X); sqrt(a + X) - sqrt(a)
2*a*X - 3 + 4*exp(-a*X) - exp(-2*a*X); -log(1 - X/(1 + X)); (1 + X)*(1 + a*X) - 1
log(1 + exp(X)) - log(2)
"""
# Each is positive, and small where X is large.
FAR_OUT = """
1 - 1/(1 + exp(-X)); 1 - exp(X)/(1 + exp(X)); 1 - erf(X); 1 - tanh(X); log(1 + exp(-X)); -log(1 - exp(-X))
log(1 + exp(X)) - X; sqrt(X + 1) - sqrt(X); sqrt(X^2 + 1) - X; log(X + 1) - log(X); pi/2 - atan(X)
1 - X/(a + X); 1 - X/sqrt(1 + X^2); 1 - exp(-exp(-X)); erf(X + a) - erf(X); erf(-X) - erf(-X - a)
-log(tanh(X)); -log(erf(X)); 1/(1 + exp(-X - a)) - 1/(1 + exp(-X))
1 - exp(X)/(1 + exp(X) + exp(a)) - exp(a)/(1 + exp(X) + exp(a)); 1 - (1/(1 + exp(-X)))^a
1 - ((1 + erf(X))/2)^a; 1 - tanh(X)^2; -log(exp(X)/(1 + exp(X))); 1 - X*log(1 + 1/X)
1 - (1 + erf(X))*(1 + erf(a*X))/4; tanh(X + a) - tanh(X); exp(1) - (1 + 1/X)^X*exp(-1/X)
cosh(X) - sinh(X); coth(X)*X - X
"""
# No rewrite rule covers these, so they are computed again in high precision.
NEAR_ZERO += """(1 + X)^(a + 1) - 1 - (a + 1)*X; atanh(1 - X/(1 + X)); Abs(1 + X) - 1; Abs(sin(pi*(1 - X)))
Abs(cos(pi/2 + X)); log(1 + X)*exp(X) - X + X^2; asinh(a + X) - asinh(a); Abs(gamma(2 + X) - 1)
"""
FAR_OUT += """asinh(X) - log(2*X); X*exp(1/X) - X - 1
"""
NEAR_ZERO, FAR_OUT = (text.strip().replace("\n", "; ").split("; ") for text in (NEAR_ZERO, FAR_OUT))


def right(text, x, a):
    """By mpmath alone, from the text."""
    with mpmath.workdps(1000):
        words = text.replace("^", "**").replace("(", " ( ").replace(")", " ) ")
        for sign in ("*", "/"):
            words = words.replace(sign, f" {sign} ")
        words = [f"mpf('{word}')" if word[0].isdigit() else word for word in words.split()]
        source = " ".join(words).replace("* *", "**")
        value = eval(source, vars(mpmath) | {"Abs": abs, "X": mpmath.mpf(str(x)), "a": mpmath.mpf(str(a))})
        return value, mpmath.log(value)


def faults(text, xs, a):
    """The values of X at which a model with the formula as its rate has fewer than 10 digits of it."""
    rate = {"parents": ["X"], "cpd": f"Exponential({text})"}
    network = model({"a": a}, X={"input": True}, Y=rate)
    for x in xs:
        value, logarithm = right(text, x, a)
        if not 1e-290 < value < 1e290:
            continue
        # The first log-likelihood is the log of the rate, and the second also takes the rate itself.
        for y in (0.0, float(1 / value)):
            found = network.loglik({"X": [x], "Y": [y]}, backend="numpy")
            if not abs(found - (logarithm - value * y)) <= 1e-10 + 1e-14 * abs(logarithm):
                yield text, x, a, y, found, float(logarithm - value * y)


def case(seed):
    """A formula of the lists, with a scale or another of them in place of X."""
    rng = random.Random(seed)
    is_far = rng.random() < 0.3
    text = rng.choice(FAR_OUT if is_far else NEAR_ZERO)
    text = text.replace(
        "X", f"({rng.choice(['X', 'a*X', 'X/3', 'X^2', *([] if is_far else rng.sample(NEAR_ZERO, 6))])})"
    )
    text = rng.choice(["{}", "3*({})", "a*({})", "({})/X", "sqrt({})", "({})^2"]).format(text)
    powers = (0, 1.3) if is_far else (-14, -0.5)
    return text, [10 ** rng.uniform(*powers) for _ in range(6)], rng.uniform(0.5, 3)


def search(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        found = list(faults(*case(seed)))
        tally["wrong" if found else "right"] += 1
        if found:
            print(seed, *found[0])
    return tally


if __name__ == "__main__":
    print(dict(search(*map(int, sys.argv[1:]))))
