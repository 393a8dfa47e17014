"""Each family's log-density in mpmath, from its textbook formula, and seeded points at which to try it.

A point is (value, arguments). About a third of the sizes are extreme, and a third of the values are far in a
tail. A log-density needs `mp` to work with `digits_for` its numbers.
"""

import math

import mpmath
import numpy as np

mp = mpmath.mp.clone()
log, lgamma, pi = mp.log, mp.loggamma, mp.pi


def digits_for(*numbers):
    """Enough for terms of these sizes to cancel."""
    sizes = [abs(math.log10(abs(each))) for each in np.hstack([np.ravel(each) for each in numbers]) if each]
    return 60 + int(1.3 * max(sizes, default=0))


def xlog(k, x):
    return k * log(x) if k else 0


def exp(x):
    return mp.exp(x) if x < 1000 else mp.inf


def lbeta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def lchoose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def ncdf(z):
    return mp.ncdf(z) if abs(z) < 1e6 else 1 if z > 0 else mp.npdf(z) / -z * (1 - z**-2 + 3 * z**-4)


def dirichlet(x, a):
    x = [each / mp.fsum(x) for each in x]
    return lgamma(mp.fsum(a)) + mp.fsum(xlog(k - 1, y) - lgamma(k) for y, k in zip(x, a, strict=True))


def multinomial(x, n, p):
    return lgamma(n + 1) + mp.fsum(xlog(k, q / mp.fsum(p)) - lgamma(k + 1) for k, q in zip(x, p, strict=True))


def multivariate_t(x, mean, shape, nu):
    """`shape` lists the two variances, and then the covariance."""
    (u, v), (a, b, c) = (y - m for y, m in zip(x, mean, strict=True)), shape
    determinant = a * b - c**2
    square = (b * u**2 - 2 * c * u * v + a * v**2) / determinant
    return -log(2 * pi) - log(determinant) / 2 - (nu + 2) / 2 * log(1 + square / nu)


LOG_DENSITY = {
    "Normal": lambda x, m, s: -(((x - m) / s) ** 2) / 2 - log(2 * pi * s**2) / 2,
    "Laplace": lambda x, m, b: -abs(x - m) / b - log(2 * b),
    "Logistic": lambda x, m, s: -abs(x - m) / s - log(s) - 2 * log(1 + 1 / exp(abs(x - m) / s)),
    "Cauchy": lambda x, m, s: -log(pi * s * (1 + ((x - m) / s) ** 2)),
    "StudentT": lambda x, n, m, s: (
        -lbeta(n / 2, 0.5) - log(n * s**2) / 2 - (n + 1) / 2 * log(1 + ((x - m) / s) ** 2 / n)
    ),
    "Gumbel": lambda x, m, s: (m - x) / s - (exp((m - x) / s) if (x - m) / s < 1e4 else 0) - log(s),
    "SkewNormal": lambda x, m, s, a: LOG_DENSITY["Normal"](x, m, s) + log(2 * ncdf(a * (x - m) / s)),
    "Exponential": lambda x, r: log(r) - r * x,
    "Gamma": lambda x, k, s: xlog(k - 1, x) - x / s - lgamma(k) - k * log(s),
    "ChiSquared": lambda x, k: LOG_DENSITY["Gamma"](x, k / 2, 2),
    "InverseGamma": lambda x, k, s: k * log(s) - (k + 1) * log(x) - s / x - lgamma(k),
    "InverseGaussian": lambda x, m, k: log(k / (2 * pi * x**3)) / 2 - k * (x - m) ** 2 / (2 * m**2 * x),
    "HalfNormal": lambda x, s: log(2) + LOG_DENSITY["Normal"](x, 0, s),
    "Beta": lambda x, a, b: xlog(a - 1, x) + xlog(b - 1, 1 - x) - lbeta(a, b),
    "LogNormal": lambda x, m, s: LOG_DENSITY["Normal"](log(x), m, s) - log(x),
    "Uniform": lambda x, a, b: -log(b - a),
    "Weibull": lambda x, s, k: log(k / s) + xlog(k - 1, x / s) - exp(k * log(x / s)),
    "Pareto": lambda x, m, a: log(a / x) - a * log(x / m),
    "VonMises": lambda x, m, k: k * mp.cos(x - m) - log(2 * pi * mp.besseli(0, k)),
    "WrappedCauchy": lambda x, m, r: log((1 - r**2) / (2 * pi * (1 + r**2 - 2 * r * mp.cos(x - m)))),
    "Bernoulli": lambda x, p: log(p if x else 1 - p),
    "Binomial": lambda x, n, p: lchoose(n, x) + xlog(x, p) + xlog(n - x, 1 - p),
    "BetaBinomial": lambda x, n, a, b: lchoose(n, x) + lbeta(x + a, n - x + b) - lbeta(a, b),
    "Hypergeometric": lambda x, N, m, n: lchoose(m, x) + lchoose(N - m, n - x) - lchoose(N, n),
    "Poisson": lambda x, r: xlog(x, r) - r - lgamma(x + 1),
    "Geometric": lambda x, p: log(p) + xlog(x - 1, 1 - p),
    "NegativeBinomial": lambda x, r, p: lchoose(x + r - 1, x) + r * log(p) + xlog(x, 1 - p),
    "Dirichlet": dirichlet,
    "Multinomial": multinomial,
    "MultivariateT": multivariate_t,
}


def _gamma_tails(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)


def _beta_tails(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, 1 - x, regularized=True)


def _symmetric(upper):
    """From the upper tail at a positive z."""
    return lambda z: (upper(-z), 1 - upper(-z)) if z < 0 else (1 - upper(z), upper(z))


def _survival(x):
    return -mp.expm1(-x), mp.exp(-x)


TAILS = {
    "Normal": lambda x, m, s: (ncdf((x - m) / s), ncdf((m - x) / s)),
    "Laplace": lambda x, m, b: _symmetric(lambda z: mp.exp(-z) / 2)((x - m) / b),
    "Logistic": lambda x, m, s: _symmetric(lambda z: 1 / (1 + mp.exp(z)))((x - m) / s),
    "Cauchy": lambda x, m, s: _symmetric(lambda z: mp.acot(z) / pi)((x - m) / s),
    "StudentT": lambda x, n, m, s: _symmetric(
        lambda z: mp.betainc(n / 2, 0.5, 0, n / (n + z**2), regularized=True) / 2
    )((x - m) / s),
    "Gumbel": lambda x, m, s: _survival(mp.exp((m - x) / s))[::-1],
    "Exponential": lambda x, r: _survival(r * x),
    "Gamma": lambda x, k, s: _gamma_tails(k, x / s),
    "ChiSquared": lambda x, k: _gamma_tails(k / 2, x / 2),
    "InverseGamma": lambda x, k, s: _gamma_tails(k, s / x)[::-1],
    "HalfNormal": lambda x, s: (mp.erf(x / s / mp.sqrt(2)), 2 * ncdf(-x / s)),
    "LogNormal": lambda x, m, s: TAILS["Normal"](log(x), m, s),
    "Weibull": lambda x, s, k: _survival((x / s) ** k),
    "Pareto": lambda x, m, a: _survival(a * log(x / m)),
    "Beta": lambda x, a, b: _beta_tails(a, b, x),
    "Uniform": lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)),
    "Binomial": lambda x, n, p: _beta_tails(x + 1, n - x, p)[::-1] if 0 <= x < n else (x >= 0, x < 0),
    "Poisson": lambda x, r: _gamma_tails(x + 1, r)[::-1] if x >= 0 else (0, 1),
    "Geometric": lambda x, p: _survival(-x * mp.log1p(-p)),
    "NegativeBinomial": lambda x, r, p: _beta_tails(r, x + 1, p) if x >= 0 else (0, 1),
}
"""P(value <= x) and P(value > x)."""
COUNTS = (
    "Bernoulli",
    "Binomial",
    "BetaBinomial",
    "Hypergeometric",
    "Poisson",
    "Geometric",
    "NegativeBinomial",
)


def truncated(name):
    """The log-density, whose last two arguments are the ends."""

    def log_density(x, *arguments):
        *own, lo, hi = arguments
        (below, past), (within, above) = (TAILS[name](end, *own) for end in (lo - (name in COUNTS), hi))
        return LOG_DENSITY[name](x, *own) - log(within - below if within < past else past - above)

    return log_density


class Points:
    """`arguments(name)` draws a family's arguments, with a function that draws its values.

    Where `mild`, shapes stay where mpmath's incomplete gamma and beta functions are quick.
    """

    def __init__(self, seed, mild=False):
        self.rng, self.mild = np.random.default_rng(seed), mild

    def is_extreme(self):
        return self.rng.random() < 1 / 3

    def size(self, least=-150, most=150):
        least, most = (max(least, -30), min(most, 30)) if self.mild else (least, most)
        return 10 ** (self.rng.uniform(least, most) if self.is_extreme() else self.rng.uniform(-1.5, 2.5))

    def shape(self):
        return self.size(-3, 2.8) if self.mild else self.size(-30, 15)

    def count(self):
        return float(int(self.size(0, 2.8 if self.mild else 14)))

    def sign(self):
        return self.rng.choice([-1, 1])

    def probability(self):
        least, nearest = (-3, -3) if self.mild else (-100, -15)
        edge = 10 ** self.rng.uniform(least, 0) if self.sign() > 0 else 1 - 10 ** self.rng.uniform(nearest, 0)
        return edge if self.is_extreme() else self.rng.uniform(0.01, 0.99)

    def z(self, farthest=100):
        far = self.sign() * 10 ** self.rng.uniform(0.5, min(farthest, 2.5) if self.mild else farthest)
        return far if self.is_extreme() else self.rng.normal()

    def located(self, farthest=100):
        scale = self.size()
        centre = scale * self.z(3) * self.rng.choice([0, 1, 1])
        return (centre, scale), lambda: centre + scale * self.z(farthest)

    def positive(self, mean, sd):
        """Values about a mean, or many times smaller or larger."""

        def value():
            near, reach = mean + sd * self.z(2), 1 if self.mild else 20
            return (
                near if near > 0 and not self.is_extreme() else mean * 10 ** self.rng.uniform(-reach, reach)
            )

        return value

    def whole(self, mean, variance, lo=0.0, hi=1e15):
        value = self.positive(mean or 1, math.sqrt(variance))
        return lambda: min(
            max(float(math.floor(value() + self.rng.random())), lo), hi, 3000 if self.mild else hi
        )

    def angle(self, width):
        mean = self.rng.uniform(-7, 7)
        return mean, lambda: mean + width * self.z(3) + 2 * math.pi * self.rng.choice([0, 0, -1, 5])

    def arguments(self, name):
        size, a, b, n, p = self.size(), self.shape(), self.shape(), self.count(), self.probability()
        match name:
            case "Normal" | "Laplace" | "Logistic" | "Cauchy":
                return self.located()
            case "Gumbel":
                (centre, scale), value = self.located()
                return (centre, scale), lambda: max(
                    value(), centre - (5 if self.mild else 600) * self.rng.random() * scale
                )
            case "StudentT":
                own, value = self.located()
                return (a, *own), value
            case "SkewNormal":
                own, value = self.located(20)
                return (*own, self.z(20)), value
            case "Exponential":
                return (size,), self.positive(1 / size, 1 / size)
            case "HalfNormal":
                return (size,), self.positive(size, size)
            case "Gamma":
                return (a, size), self.positive(a * size, math.sqrt(a) * size)
            case "ChiSquared":
                return (a,), self.positive(a, math.sqrt(2 * a))
            case "InverseGamma":
                return (a, size), self.positive(size / a, size / a**1.5)
            case "InverseGaussian":
                return (size, a * size), self.positive(size, size / math.sqrt(a))
            case "LogNormal":
                sd = self.size(-6, 1.5) % 30
                return (
                    math.log(size),
                    sd,
                ), lambda: size * math.exp(np.clip(sd * self.z(2), -99, 99) + self.rng.random() * sd)
            case "Weibull":
                k = self.size(-3, 3)
                return (
                    size,
                    k,
                ), lambda: size * math.exp(-abs(self.z(2)) / max(k, 1) + self.rng.uniform(0, 5) / max(k, 1))
            case "Pareto":
                excess = self.positive(1 / a, 1 / a)
                return (size, a), lambda: size * (1 + 1e-5 + excess())
            case "Beta":
                odds = self.positive(a / b, a / b * math.sqrt(1 / a + 1 / b))
                return (a, b), lambda: min(1 / (1 + 1 / odds()), 1 - 1e-9 * (1 + self.rng.random()))
            case "Uniform":
                (centre, scale), _ = self.located()
                return (centre, centre + scale), lambda: centre + scale * self.rng.uniform(0.01, 0.99)
            case "VonMises":
                k = self.size(-100, 20)
                mean, value = self.angle(1 / math.sqrt(1 + k))
                return (mean, k), value
            case "WrappedCauchy":
                mean, value = self.angle(1 - p)
                return (mean, p), value
            case "Bernoulli":
                return (p,), lambda: float(self.sign() > 0)
            case "Binomial":
                return (n, p), self.whole(n * p, n * p * (1 - p), hi=n)
            case "BetaBinomial":
                mean = n * a / (a + b)
                return (n, a, b), self.whole(mean, mean * b / (a + b) * (a + b + n) / (a + b + 1), hi=n)
            case "Hypergeometric":
                m, total = self.count(), 1 + self.count()
                total += max(m, n)
                return (total, m, n), self.whole(
                    n * m / total,
                    n * m / total * (1 - m / total) * (1 - n / total),
                    max(0, n + m - total),
                    min(m, n),
                )
            case "Poisson":
                return (a,), self.whole(a, a)
            case "Geometric":
                return (p,), self.whole(1 / p, 1 / p**2, 1.0, 1e300)
            case "NegativeBinomial":
                return (a, p), self.whole(a * (1 - p) / p, a * (1 - p) / p**2)
            case "Dirichlet":
                shapes = np.array([a, b, self.shape()])
                parts = np.array([self.positive(each, math.sqrt(each))() for each in shapes])
                return (shapes,), lambda: parts / parts.sum()
            case "Multinomial":
                shares = self.rng.multinomial(2**40 - 3, self.rng.dirichlet([0.2] * 3)) + 1.0
                tilted = self.rng.dirichlet([1] * 3) if self.is_extreme() else shares / 2**40
                return (n, shares / 2**40), lambda: self.rng.multinomial(int(n), tilted).astype(float)
            case "MultivariateT":
                sds, mean = np.array([self.size(-70, 70), self.size(-70, 70)]), self.rng.normal(size=2)
                shape = np.array([*sds**2, sds.prod() * self.rng.uniform(-0.999, 0.999)])
                return (mean * sds, shape, a), lambda: (mean + np.array([self.z(200), self.z(200)])) * sds

    def point(self, name):
        arguments, value = self.arguments(name)
        return value(), arguments

    def truncated_point(self, name):
        """With the ends last. A third of the intervals of a density are narrow."""
        arguments, value = self.arguments(name)
        lo, x, hi = sorted(value() for _ in range(3))
        if name not in COUNTS and self.is_extreme():
            share = 10 ** self.rng.uniform(-12, -2)
            lo, hi = x - share * (x - lo), x + share * (hi - x)
        is_empty = (lo == hi and name not in COUNTS) or (name == "Binomial" and not arguments[0])
        return self.truncated_point(name) if is_empty else (x, (*arguments, lo, hi))
