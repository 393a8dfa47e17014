import random

import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.errors import FormulaError, LimitError
from symbcpd.proof.latex.sentences import read
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.trees import text_of
from symbcpd.symbolic.writing import write

ARRAYS = ["vector(m, n)", "vector(u, n)", "vector(y, k)", "matrix(A, k, n)", "positive_definite(Sigma, n)"]


def reading(latex, assume=()):
    claim, assumptions, _ = read(latex, list(assume))
    added = [text for text in map(text_of, assumptions) if text not in assume]
    return " if ".join([text_of(claim), *added])


@pytest.mark.parametrize(
    "typeset",
    [
        r"$\int_0^\infty e^{-ax}\,dx = \frac{1}{a}$",
        r"\[ \int\limits_{0}^{+\infty} \mathrm{e}^{-a x} \mathrm{d}x = \tfrac1a. \]",
        r"\begin{equation}\label{a_1}\int_0^\infty \exp\left(-ax\right){\rm d}x={1\over a},\end{equation}",
        "\\begin{align*}\n Z &= \\int_0^\\infty \\exp\\{-ax\\} \\dd x \\nonumber \\\\[2pt] % why\n"
        " &\\stackrel{(a)}{=} 1/a && \\text{(by parts)} \\tag{3}\n\\end{align*}",
        r"{\displaystyle\int _0^{\infty }\exp {\bigl (}-ax{\bigr )}\,\operatorname {d} \!x={\frac {1}{a}}}",
        r"\newcommand{\inv}[1]{\frac{1}{#1}} \int_{\mathbb{R}_+} dx\; e^{-a \cdot x} = \inv{a}",
        r"\int_{[0,\infty)} e^{−ax} \mathop{}\!d x ≡ \dfrac 1 a;",
    ],
)
def test_typography_changes_nothing(typeset):
    assert reading(typeset) == "Integral(exp(-a*x), (x, 0, oo)) == 1/a"


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"\sin 2x = 2\sin x\cos x", "sin(2*x) == 2*sin(x)*cos(x)"),
        (r"\log 2\pi e > \sin^2\theta\, e^{-x}", "log(2*pi*exp(1)) > sin(theta)^2*exp(-x)"),
        (r"\log_2 8 = \tan^{-1} x", "log(8)/log(2) == atan(x)"),
        (r"\sqrt[3]{x} = |a||b|", "sign(x)*Abs(x)^(1/3) == Abs(a)*Abs(b)"),
        (r"\hat\mu_1 + \sigma_{\text{post}}^2 = x'", "mu_hat_1 + sigma_post^2 == x_prime"),
        (r"I_0(\kappa) = B(a,b)\Gamma(s,x)", "besseli(0, kappa) == beta(a, b)*uppergamma(s, x)"),
        (r"\psi^{(2)}(x) = \psi'(x)\zeta(s)", "polygamma(2, x) == trigamma(x)*zeta(s)"),
        (r"\psi(1+\psi) = \lambda(1-p)", "psi*(1 + psi) == lambda*(1 - p)"),
        (r"z\,{}_2F_1(1,1;2;z) = \mathrm{Li}_2(z)", "z*hyper([1, 1], [2], z) == polylog(2, z)"),
        (r"\psi(1) = -\gamma", "digamma(1) == -EulerGamma"),
        (r"\gamma + \gamma = 2\gamma", "gamma + gamma == 2*gamma"),
        (r"\int_0^1 \frac{x\,dx}{1+x} = 1", "Integral(x/(1 + x), (x, 0, 1)) == 1"),
        (r"\int_0^1 \frac{1}{d} x + 1\,dx\,c = 1", "Integral(1/d*x + 1, (x, 0, 1))*c == 1"),
        (r"\int_0^1\int_0^x xy\,dy\,dx = 1", "Integral(x*y, (y, 0, x), (x, 0, 1)) == 1"),
        (r"\int_0^1 dx\int_0^x dy\,xy = 1", "Integral(x*y, (y, 0, x), (x, 0, 1)) == 1"),
        (r"\iint_{\R^2} xy\,dx\,dy = 1", "Integral(x*y, (x, -oo, oo), (y, -oo, oo)) == 1"),
        (r"\int_0^1 \sigma^2\,d\sigma^2 = 1", "Integral(sigma_squared, (sigma_squared, 0, 1)) == 1"),
        (r"\sum_{k=1}^n \frac1k = H_n", "Sum(1/k, (k, 1, n)) == harmonic(n) if integer(n) if n >= 1"),
        (r"\sum_{k\ge0} x^k + 1 = 1 \quad (|x|<1)", "Sum(x^k, (k, 0, oo)) + 1 == 1 if Abs(x) < 1"),
        (r"\sum_{i=1}^n i x_i = x_1", "Sum(i*x[i - 1], (i, 1, n)) == x[0] if vector(x, n)"),
        (r"\prod_{i=1}^n x_i > 0", "Product(x[i], (i, 0, n - 1)) > 0 if vector(x, n)"),
        (r"\lim_{x\to0} x = \lim_{x\to 1^-} x", 'Limit(x, x, 0, "+-") == Limit(x, x, 1, "-")'),
        (r"\frac{\partial^2}{\partial t^2} t^3\Big|_{t=0} = 0", "Subs(Derivative(t^3, (t, 2)), t, 0) == 0"),
        (r"\frac{d \ln x}{dx} = {n \choose k}", "Derivative(log(x), x) == binomial(n, k)"),
        (r"a \le 1 \text{ for } a, b \in (0, 1]", "a <= 1 if a > 0 if a <= 1 if b > 0 if b <= 1"),
        (r"n! > 0, \quad n = 1, 2, \ldots", "factorial(n) > 0 if integer(n) if n >= 1"),
        (r"p + q = 1 \quad\text{where $q = 1-p$}", "p + (1 - p) == 1"),
        (r"a &= b \\ c &= d \\ &\quad + f", "a == b & c == d + f"),
        (r"\mathcal{N}(x \mid \mu, v) > 0", "pdf(Normal(mu, sqrt(v)), x) > 0"),
        (r"\mathbb{E}_{x\sim\mathrm{Gam}(a,b)}[x] = 1", "Expectation(x, x, Gamma(a, 1/b)) == 1"),
        (r"D_{KL}(\mathcal N(0,1) \| \mathrm{Exp}(a)) = 1", "KL(Normal(0, 1), Exponential(a)) == 1"),
        (r"\int_0^1 f(t)\,dt = 1 \text{ where } f(x) = 2x", "Integral(2*t, (t, 0, 1)) == 1"),
        (r"x &= a + 1 \\ x^2 &\ge 0", "(a + 1)^2 >= 0"),
        (r"\int x\,\mathrm{Exp}(x \mid a)\,dx = 1", "Expectation(x, x, Exponential(a)) == 1"),
        (r"\mathbb{E}|X| = 1, X \sim \chi^2_k", "Expectation(Abs(X), X, ChiSquared(k)) == 1"),
        (r"\frac{\partial}{\partial\sigma^2} \sigma^4 = 1", "Derivative(sigma^4, sigma)/(2*sigma) == 1"),
        (r"\int\cdots\int x_1\,dx_1 \cdots dx_n = 1", "Integral(x[0], (x, Reals(n))) == 1"),
        (r"\ln x < x, \quad x < e^x, \quad x > 0", "log(x) < x & x < exp(x) if x > 0"),
        (r"\mathbb{1}[x>0] = 1", "Piecewise((1, x > 0), (0, True)) == 1"),
        (
            r"y = \begin{cases} x, & \text{if } x \ge 0,\\ 0 & \text{otherwise.}\end{cases}",
            "y == Piecewise((x, x >= 0), (0, True))",
        ),
    ],
)
def test_notation_is_read_as_people_read_it(latex, expected):
    assert reading(latex) == expected


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (
            r"\frac12\mathbf{m}^\top\boldsymbol\Sigma^{-1}m = |\Sigma|",
            "1/2*(m @ inv(Sigma) @ m) == det(Sigma)",
        ),
        (r"\det(I + m u^T) = \operatorname{tr} A^T A", "det(eye(n) + outer(m, u)) == trace(A.T @ A)"),
        (r"m^T u\, \Sigma m = \|u\|^2 m", "m @ u*(Sigma @ m) == u @ u*m"),
        (r"K m = u, \quad K = S^{-1}, \quad S = \Sigma + I", "inv(Sigma + eye(n)) @ m == u"),
        (r"\sum_i m_i = \Sigma_{12}", "Sum(m[i], (i, 0, n - 1)) == Sigma[0, 1]"),
        (r"\int e^{-y^T A x} d\mathbf{x} = 1", "Integral(exp(-y @ A @ x), (x, Reals(n))) == 1"),
    ],
)
def test_declared_arrays_are_read_as_arrays(latex, expected):
    sizes = ARRAYS if "A" in latex else [text for text in ARRAYS if "k" not in text]
    assert reading(latex, sizes) == expected


SQUARE = ["vector(x, n)", "vector(y, n)", "vector(z, n)", "matrix(A, n, n)", "matrix(B, n, n)"]


@pytest.mark.parametrize(
    ("latex", "assume", "truth"),
    [
        (r"2^{x} = 3^{x}", SQUARE[:1], False),
        (r"A^T_{ij} = A_{ji}", SQUARE[3:4], True),
        (r"x^\top y \cdot z = z x^\top y", SQUARE[:3], True),
        (r"A x \cdot y = y^\top A x", SQUARE, True),
        (r"\operatorname{tr}(A)^2 \ge 0", SQUARE[3:4], True),
        (r"\sum_{i=1}^n x_i \sum_{i=2}^n x_i = \sum_{i=1}^n x_i \sum_{j=2}^n x_j", [], True),
        (r"x_1 + \sum_{i=2}^n x_i = \sum_{i=1}^n x_i", SQUARE[:1], True),
        (r"x_1 = \sum_{i=1}^n x_i - \sum_{i=2}^n x_i", [], True),
        (r"\sum_{m=1}^n x_m > 0, \quad x_m > 0", [], True),
        (r"\sum_{i=1}^n x_i > 0, \quad x_i \in (0, 1)", SQUARE[:1], True),
        (r"\sum_{i=1}^n x_i > 0, \quad x_1 > 0", [], False),
        (r"\sqrt{\sigma_i^2 \sigma_j^2} = \sigma_i \sigma_j, \quad \sigma_i, \sigma_j > 0", [], True),
        (r"\iint_{[0,1] \times [0,2]} x\,dx\,dy = 1", [], True),
        (r"\int_{[0,1]^2} xy\,dx\,dy = \frac14", [], True),
        (r"\sum_{k=1}^{n-1} k = \frac{n(n-1)}{2}", [], True),
        (r"\|x\|^2_2 = \|x\|_2^2", SQUARE[:1], True),
        (r"\sqrt{x^\top y}^2 = x^\top y", SQUARE[:2], False),
        (r"\E_q[x] = 0, \quad x \sim \mathcal{N}(0, 1), q = \mathcal{N}(1, 1)", [], False),
        (r"H_n = \sum_{k=1}^n \frac1k", [], True),
        (r"H_n^{(2)} = \sum_{k=1}^n \frac{1}{k^2}", [], True),
        (r"\log 2n! = \log 2 + \log n!", ["n > 0"], True),
        (r"\E[X] = e^{\mu + \sigma^2/2}, X \sim \mathrm{LogNormal}(\mu, \sigma^2)", ["sigma > 0"], True),
    ],
)
def test_scripts_products_and_elements_have_the_meaning_of_print(latex, assume, truth):
    assert sc.prove(latex, assume).verdict == ("proved" if truth else "refuted")


@pytest.mark.parametrize(
    ("latex", "cause"),
    [
        (r"A^{-1}_{ij} = 1", "an operation on A or one on its element"),
        (r"A B \odot A = A", "the matrix product first"),
        (r"A \odot B A = A", "the matrix product first"),
        (r"\mathcal{N}(x \mid y, \Sigma) > 0", "a matrix or a number"),
        (r"x \times y = y \times x", "a cross product"),
        (r"A A^\top \ge 0", "definiteness or one on each element"),
        (r"\operatorname{tr}(AB)^2 \ge 0", "the trace of a power or a power of the trace"),
        (r"\sum_{i=1}^n x_i > 0, \quad x_i > 0, \quad i = 2, \dots, n", "assumed of some elements"),
        ("(A @ B)^T == B^T @ A^T", "its transpose or a power"),
    ],
)
def test_what_is_ambiguous_about_arrays_is_refused(latex, cause):
    with pytest.raises(FormulaError, match=cause):
        sc.prove(latex, SQUARE)


def test_names_follow_the_assumptions():
    assert reading(r"\sigma_1 \varepsilon e > 0", ["sigma1 > 0", "epsilon > e"]) == "sigma1*epsilon*e > 0"
    declared = [r"x \in \mathbb{R}^d", r"S \succ 0"]
    assert (
        reading(r"x^\top S x \ge 0", declared) == "x @ S @ x >= 0 if vector(x, d) if positive_definite(S, d)"
    )


@pytest.mark.parametrize(
    ("latex", "first", "second"),
    [
        (r"1/2\pi = 1", "1/(2*pi)", "1/2*pi"),
        (r"\sin x/x = 1", "sin(x/x)", "sin(x)/x"),
        (r"\ln x (1-x) = 1", "log(x*(1 - x))", "log(x)*(1 - x)"),
        (r"\log(1+x)^2 = 1", "log((1 + x)^2)", "log(1 + x)^2"),
        (r"\sin(n+1)x = 1", "sin((n + 1)*x)", "sin(n + 1)*x"),
        (r"2\frac12 = 1", "2 + 1/2", "2*1/2"),
        (r"$x^23 = 1$", "^{23}", "^{2} 3"),
        (r"$f(x) = 1$", "a function f", "f*x"),
        (r"\sum_{k=1}^9 k + k^2 = 1", "Sum(k + k^2)", "Sum(k) + k^2"),
        (r"\prod_{k=1}^9 k c = 1", "Product(k*c)", "Product(k)*c"),
        (r"\frac{d}{dx}(1+x)x = 1", "Derivative((1 + x)*x)", "Derivative(1 + x)*x"),
        (r"\int x\,dx = 1", "an antiderivative", "all of the line"),
        (r"$e^{ix} = 1$", "the imaginary unit", "a variable"),
        (r"\E(X - 1)^2 = 1, X \sim N(0, 1)", "the expectation of the power", "a power of the expectation"),
        (r"AB = BA, \quad A \in \R^{n \times n}", "a matrix", "a number"),
        (r"A^{T} B^{T} = (AB)^{T}", "a transpose", "a power"),
        (r"pq < 1, \quad 0 < p, q < 1", "both bounds on both names", "one on each"),
        (r"$J_0'(2x) = J_0(2x)$", "a function J", "J*2*x"),
        (r"x^{(2)} = x^2", "a power", "a label"),
        (r"\zeta'(2) = 1", "a function zeta", "zeta*2"),
        (r"\int_0^1 dx\, x + x^2 = 1", "Integral(x + x^2)", "Integral(x) + x^2"),
        (r"\lim_{n \to \infty} \gamma^n = 0", "Euler's constant", "a variable"),
        (r"\int_0^\infty e^{-x} (\log x + \gamma) dx = 0", "Euler's constant", "a variable"),
        (r"\Phi^{-1}(p) = 1", "1/Phi", "the inverse of Phi"),
        (r"\mathcal{N}(x; 0, \sigma) = 1", "the variance sigma", "the sd sigma"),
        (r"\mathrm{Gamma}(x; a, b) = 1", "the rate b", "the scale b"),
        (r"\frac{n}{n} = 1, \quad n \in \mathbb{N}", "n >= 0", "n >= 1"),
    ],
)
def test_what_is_ambiguous_names_both_readings(latex, first, second):
    with pytest.raises(FormulaError) as refusal:
        sc.prove(latex)
    assert f"is ambiguous: it may mean {first} or {second}" in str(refusal.value)


@pytest.mark.parametrize(
    ("latex", "cause"),
    [
        (r"\input{paper} = 1", r"the command \\input is not read"),
        (r"x > 0 \text{ or } x \le 0", "'or' stands where a formula belongs"),
        (r"\int_0^1 x\,dx\,dy = 1", "more differentials than integrals"),
        (r"\frac{d}{d\log x} x = x", "is no variable"),
        (r"\pi \approx 3", "neither true nor false"),
        (r"1 + \cdots + n = 1", r"with \\sum"),
        (r"\left( a = 1", "never closed"),
        (r"\frac{a} = 1", "an argument is missing"),
        (r"\int_0^1 x = 1", "no differential"),
        (r"\mathbf{x}^\top x = 1", r"Assume vector\(x, n\)"),
        (r"\frac{1}{2}", "true or false"),
        ("\frac{1}{2} = 0.5", "raw string"),
        (r"\mathbb{E}[X] = 1", "no random variable"),
    ],
)
def test_what_is_not_read_says_why(latex, cause):
    with pytest.raises(FormulaError, match=cause):
        sc.prove(latex)


@pytest.mark.parametrize(
    "latex", [r"\def\a{\a\a} \a = 1", r"\sqrt{" * 99 + "1" + "}" * 99, r"\sin " * 900 + "x"]
)
def test_latex_past_a_limit_is_refused(latex):
    with pytest.raises(LimitError):
        sc.prove(latex + " = 1")


def formula(draw, depth):
    if not depth:
        return draw.choice(
            [*sp.symbols("x y alpha n", real=True), sp.pi, sp.Integer(2), sp.Rational(-3, 4), sp.E]
        )
    a, b = formula(draw, depth - 1), formula(draw, draw.randrange(depth))
    unary = draw.choice([sp.exp, sp.sin, sp.atan, sp.erf, sp.tanh])(a / 4)
    positive = draw.choice([sp.log, sp.sqrt, sp.gamma, sp.factorial])(sp.Abs(a) + 1)
    return draw.choice(
        [a + b, a - b, a * b, a * b, a / (b**2 + 1), (a**2 + 1) ** sp.tanh(b), unary, positive]
    )


@pytest.mark.slow
def test_what_sympy_typesets_reads_back_or_is_called_ambiguous():
    draw, point, unread = (
        random.Random(0),
        dict(zip(sp.symbols("x y alpha n"), (0.3, -0.7, 1.1, 2), strict=True)),
        0,
    )
    for _ in range(60):
        expr = formula(draw, 3)
        try:
            found = parse(text_of(read(f"${sp.latex(expr)}$", [], is_formula=True).claim))
        except FormulaError as refusal:
            assert "is ambiguous" in str(refusal)
            unread += 1
        else:
            assert mpmath.almosteq(
                found.evalf(30, subs=point), parse(write(expr)).evalf(30, subs=point), 1e-12
            ), expr
    assert unread < 10


def test_a_proof_shows_how_its_claim_was_read(tmp_path):
    latex = r"\int_{-\infty}^{\infty} e^{-\frac{x^2}{2\sigma^2}}\,dx = \sqrt{2\pi}\,\sigma"
    proof = sc.prove(latex, assume=["sigma > 0"])
    assert proof.verdict == "proved"
    assert "Integral(exp(-x^2/(2*sigma^2)), (x, -oo, oo)) == sqrt(2*pi)*sigma" in str(proof)
    proof.save(tmp_path / "proof.json")
    assert sc.load_proof(tmp_path / "proof.json").claim == proof.reading
    assert sc.prove(latex + "^2", assume=[r"$\sigma > 0$"]).verdict == "refuted"
