import sympy as sp
from page import Page, digits

import symbcpd as sc
from symbcpd.ucpd.whole.lemmas import LEAK

page = Page(__file__, "KL ≤ log(1 + leak), and the width that it implies")
page.say(r"""
    ## The bound

    Fix a state of the finite parents. At each value of the node, the UCPD is the CPD $p$ plus some
    $e \ge 0$ from other bumps. The leak $L$ is the total of $e$, so the normalised UCPD is
    $(p + e)/(1 + L)$. Terms with $p = 0$ add nothing to the divergence. Over the others, however many:
""")
page.proved(
    "Sum(p[i]*log(p[i]/((p[i] + e[i])/(1 + L))), (i, 0, n - 1)) <= log(1 + L)",
    ["vector(p, n)", "vector(e, n)", "p > 0", "e >= 0", "L >= 0", "Sum(p[i], (i, 0, n - 1)) == 1"],
)
page.say("For a continuous node the same holds under the integral:")
page.proved("p*log(p/((p + e)/(1 + L))) <= p*log(1 + L)", ["p > 0", "e >= 0", "L >= 0"])
page.say("That in turn is at most $L$:")
page.proved("log(1 + L) <= L", ["L >= 0"])

page.say(r"""
    ## The leak

    Let the states on each axis be at least $g$ apart, and put $q = \exp(-g^2/2w^2)$. A bump $j$ states away
    has at most $q^{j^2}$ of its height left:
""")
page.proved("exp(-x^2/(2*w^2)) <= exp(-g^2/(2*w^2))^(j^2)", ["w > 0", "g > 0", "j >= 1", "x >= j*g"])
page.say("A geometric series bounds the total $t$ of one axis's bumps at a state, with $n$ on each side:")
page.proved("q^(j^2) <= q^j", ["0 < q < 1", "j >= 1"])
page.proved("1 + 2*Sum(q^j, (j, 1, n)) <= (1 + q)/(1 - q)", ["0 < q < 1", "integer(n)", "n >= 0"])
page.say("A bump is a product over its $d$ axes, whatever their widths:")
page.proved(
    "exp(-x @ inv(diag(w^2)) @ x/2) == Product(exp(-x[i]^2/(2*w[i]^2)), (i, 0, d - 1))",
    ["vector(x, d)", "vector(w, d)", "w > 0"],
)
page.lemmas(
    LEAK,
    """
    So the weights on a grid are products. If those $u$ of the parents so far total at most $T$, and those $v$
    of one more at most $t$, then the grid's total is at most $Tt$. By induction it is at most the product of
    one total for each parent:
    """,
    """
    A row of a node that is not finite keeps its mass of 1. A finite node's row $p$ is spread by the weights
    $W$ of its own axis, so that its mass is at most that axis's total:
    """,
    "The mass $1 + L$ of the UCPD is the sum of the rows' masses $f$, with the weights $u$ of the grid:",
)
page.say("So $1 + L$ is at most the product of one total $t_i$ for each axis, and the divergence at most")
page.proved(
    "log(Product(t[i], (i, 0, d - 1))) <= d*log((1 + q)/(1 - q))",
    ["vector(t, d)", "0 < q < 1", "1 <= t <= (1 + q)/(1 - q)"],
)
page.say("which rises with $q$, and so with $w$:")
page.proved("log((1 + q)/(1 - q)) <= log((1 + r)/(1 - r))", ["0 < q <= r < 1"])

page.say(r"""
    ## The width

    That bound is $\epsilon$ at $q = \tanh(\epsilon/2d)$:
""")
page.proved(
    "d*log((1 + tanh(epsilon/(2*d)))/(1 - tanh(epsilon/(2*d)))) == epsilon", ["epsilon > 0", "d >= 1"]
)
page.say(r"So any width up to $w = g/\sqrt{-2\log q}$ keeps the divergence within $\epsilon$:")
page.proved("exp(-g^2/(2*(g/sqrt(-2*log(q)))^2)) == q", ["g > 0", "0 < q < 1"])
page.say("The default width, $g/12$, has $q = e^{-72}$. That keeps the leak under $10^{-30}$ up to $d = 9$:")
page.proved("log(((1 + exp(-72))/(1 - exp(-72)))^9 - 1, 10) < -30")

page.say("""
    ## How loose it is

    For the paper's Example 1, where $g = 2$ and $d = 1$. The bound is of first order in the leak, and the
    divergence of second order, so `widest`, which computes the divergence itself, allows wider bumps.
""")
model, gap = sc.load("paper-1"), 2
rows = []
for width in (sp.Integer(1), sp.Rational(1, 2), sp.Rational(gap, 12)):
    q = sp.exp(-(gap**2) / (2 * width**2))
    divergence = sc.unify(model, "X", width=width).kl(digits=6)
    rows.append([width, divergence.text, digits(sp.log((1 + q) / (1 - q)), 6)])
page.table(["Width", "KL", "The bound"], rows)
rows = []
for exponent in (6, 12, 30):
    most = sp.Rational(1, 10**exponent)
    implied = gap / sp.sqrt(-2 * sp.log(sp.tanh(most / 2)))
    rows.append([f"1e-{exponent}", digits(implied, 4), digits(sc.unify(model, "X").widest(most), 4)])
page.table(["KL at most", "Width from the bound", "Widest"], rows)

if __name__ == "__main__":
    page.save()
