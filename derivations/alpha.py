import sympy as sp
from page import Page, decided

import symbcpd as sc

page = Page(__file__, "α in d dimensions")
general = ["positive_definite(W, d)", "vector(u, d)"]


def with_parents(count: int, child: dict) -> sc.Model:
    coins = {f"U{at}": {"states": 2, "cpd": [0.5, 0.5]} for at in range(count)}
    return sc.Model.from_dict({"nodes": coins | {"X": {"parents": list(coins), **child}}})


page.say(r"""
    With $d$ finite variables the paper's coefficient is $c = \alpha\sqrt{|\Sigma|}\,p$, and it leaves
    $\alpha$ to be found for each function. It has a closed form, for any $d$ and any covariance $W$ of the
    bump over the finite variables.

    ## The height of a bump

    A bump at the states $u$ has mass 1, so its height at its centre is one over this:
""")
bump = "exp(-(x - u) @ inv(W) @ (x - u)/2)"
page.proved(f"Integral({bump}, (x, Reals(d))) == (2*pi)^(d/2)*sqrt(det(W))", general, steps=True)

page.say(r"""
    ## A finite child

    Times its coefficient, the bump must have height $p$. That holds for $\alpha = (2\pi)^{d/2}$:
""")
height = f"sqrt(det(W))*p/Integral({bump}, (x, Reals(d)))"
page.proved(f"(2*pi)^(d/2)*{height} == p", general)
page.say(r"And for no other $\alpha$, unless $p$ is 0:")
page.proved(f"alpha*{height} != p", [*general, "p > 0", "alpha != (2*pi)^(d/2)"])
page.say("`unify` solves for the same values:")
rows = []
for d in range(1, 5):
    u = sc.unify(with_parents(d - 1, {"states": 2, "cpd": [0.3, 0.7]}), "X", width="w")
    decided(sp.Eq(u.alpha, (2 * sp.pi) ** sp.Rational(d, 2), evaluate=False))
    rows.append([str(d), u.alpha, u.factor])
page.table(["d", "α", "The whole factor, at width w"], rows)

page.say(r"""
    ## A Gaussian child

    Here the paper puts the child's variance $\sigma^2$ inside $\Sigma$, so that the bump has $d + 1$
    dimensions. At a state $u$ of the parents it must equal the child's density, which
    $\alpha = (2\pi)^{d/2}/\sigma$ gives:
""")
whole = "[[W, 0], [0, sigma^2]]"
page.proved(
    f"(2*pi)^(d/2)/sigma*sqrt(det({whole}))*pdf(MultivariateNormal([u, mu], {whole}), [u, y])"
    " == pdf(Normal(mu, sigma), y)",
    [*general, "sigma > 0"],
)
page.say(r"So no single $\alpha$ serves a child whose sd depends on its parents. With one parent:")
rows = []
for sds in ((1, 1), (1, 0.5)):
    u = sc.unify(with_parents(1, {"cpd": [f"Normal(0, {sd})" for sd in sds]}), "X", width="w")
    first, second = u.alpha if isinstance(u.alpha, tuple) else (u.alpha, u.alpha)
    rows.append([" and ".join(map(str, sds)), first, second])
page.table(["The child's sds", "α in the first state", "α in the second"], rows)

if __name__ == "__main__":
    page.save()
