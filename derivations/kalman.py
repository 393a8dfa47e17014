import sympy as sp
from page import Page, decided, tex

import symbcpd as sc


def normal(x: str, mean: str, covariance: str) -> str:
    return f"pdf(MultivariateNormal({mean}, {covariance}), {x})"


page = Page(__file__, "The Kalman update")
page.say(r"""
    The Kalman filter is the [forward recursion](forward_backward.md) with an integral for its sum. Take a
    state of any size $n$ that is normal with mean $m$ and covariance $P$.

    ## Predict

    The next state is $A x$ plus noise of covariance $Q$. It is normal again:
""")
state = ["vector(m, n)", "positive_definite(P, n)"]
page.proved(
    f"Integral({normal('z', 'A @ x', 'Q')}*{normal('x', 'm', 'P')}, (x, Reals(n)))"
    f" == {normal('z', 'A @ m', 'A @ P @ A.T + Q')}",
    [*state, "matrix(A, n, n)", "positive_definite(Q, n)", "vector(z, n)"],
)

page.say("""
    ## Update

    A sensor reads $y$, of any size $k$, which is $H x$ plus noise of covariance $R$. The reading has the
    covariance $S$, and its density is this step's factor in the likelihood:
""")
sensor = [*state, "matrix(H, k, n)", "positive_definite(R, k)", "S == H @ P @ H.T + R"]
joint, evidence = f"{normal('y', 'H @ x', 'R')}*{normal('x', 'm', 'P')}", normal("y", "H @ m", "S")
page.proved(f"Integral({joint}, (x, Reals(n))) == {evidence}", [*sensor, "vector(y, k)"], steps=True)
page.say("By Bayes' rule the state is then normal, with the gain $K$ in its mean and covariance:")
gained = [*sensor, "K == P @ H.T @ inv(S)"]
page.proved(
    f"{joint}/{evidence} == {normal('x', 'm + K @ (y - H @ m)', '(eye(n) - K @ H) @ P')}",
    [*gained, "vector(y, k)", "vector(x, n)"],
)

page.say("""
    ## Other forms

    That covariance is also a difference of two symmetric matrices; Joseph's sum of two semidefinite ones,
    which rounding cannot make indefinite; and the inverse of a sum of precisions:
""")
page.proved(
    "(eye(n) - K @ H) @ P == P - K @ S @ K.T == (eye(n) - K @ H) @ P @ (eye(n) - K @ H).T + K @ R @ K.T"
    " == inv(inv(P) + H.T @ inv(R) @ H)",
    gained[1:],
)
page.say("The information filter has the same mean:")
page.proved(
    "m + K @ (y - H @ m) == inv(inv(P) + H.T @ inv(R) @ H) @ (inv(P) @ m + H.T @ inv(R) @ y)",
    [*gained, "vector(y, k)"],
)

parameters = {"m": {}, "h": {}, "y": {}, "p": {"positive": True}, "r": {"positive": True}}
# Data are numbers, so the symbolic reading y is moved into the sensor's mean, and 0 is observed.
nodes = {"X": {"cpd": "Normal(m, sqrt(p))"}, "Y": {"parents": ["X"], "cpd": "Normal(h*X - y, sqrt(r))"}}
posterior = sc.Model.from_dict({"parameters": parameters, "nodes": nodes}).filter({"Y": [0]}, exact=True)["X"]
(m, h, y), (p, r) = sp.symbols("m h y"), sp.symbols("p r", positive=True)
gain = p * h / (h**2 * p + r)
decided(sp.Eq(posterior.mean[0], m + gain * (y - h * m), evaluate=False))
decided(sp.Eq(posterior.cov[0], (1 - gain * h) * p, evaluate=False))
page.say(f"""
    ## The filter

    With a scalar state and sensor, `filter(..., exact=True)` gives the mean {tex(posterior.mean[0])} and
    the variance {tex(posterior.cov[0])}. That these are those above is **proved** by the checker.
""")

if __name__ == "__main__":
    page.save()
