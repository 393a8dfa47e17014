import pytest
import sympy as sp

from symbcpd.errors import FormulaError, LimitError
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.parser import parse_tree
from symbcpd.symbolic.reader import FormulaReader, by_position, parse
from symbcpd.symbolic.writing import write

a, b, x, k = sp.symbols("a b x k")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.3", sp.Rational(3, 10)),
        ("1e-400", sp.Rational(1, 10**400)),
        ("-x^2", -(x**2)),
        ("2^3^2", 512),
        ("2**-x", 2**-x),
        ("a/b/x", a / (b * x)),
        ("a - b - x", a - b - x),
        ("2·π − x", 2 * sp.pi - x),
        ("log(8, 2)", sp.log(8) / sp.log(2)),
        ("gamma(gamma)", sp.gamma(sp.Symbol("gamma"))),
        ("E*I*N*S*Min*lambda", sp.Mul(*map(sp.Symbol, ["E", "I", "N", "S", "Min", "lambda"]))),
        ("`heart rate` + `pi`", sp.Symbol("heart rate") + sp.Symbol("pi")),
        ("Piecewise((1, 0 < x < 1), (0, True))", sp.Piecewise((1, (x > 0) & (x < 1)), (0, True))),
        ("2*(x > 0)", 2 * sp.Piecewise((1, x > 0), (0, True))),
        ("[1, 2] @ [[a, 0], [0, b]] @ [x, 1]", a * x + 2 * b),
        ("([[1, 2], [a, b]].T @ [x, 1])[1] + [[1, 2], [3, 4]].T[0, 1]", 2 * x + b + 3),
        ("Max([a, b])", sp.Max(a, b)),
    ],
)
def test_formulas_mean_what_mathematics_means(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    "expr",
    [
        sp.E * sp.Symbol("a b") ** sp.Rational(-3, 2),
        sp.Symbol("pi") * sp.pi + sp.Symbol("X[t-1]"),
        sp.IndexedBase("m u")[k, 2] / sp.Integer(10) ** 5000,
        sp.Piecewise((a, sp.Eq(x, 1) | ((x > 2) & sp.Ne(a, b))), (b, True)),
        sp.exp(-(x**2) * a) <= sp.EulerGamma * x,
    ],
)
def test_written_text_reads_back(expr):
    assert parse(write(expr)) == expr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", "no attributes"),
        ("eval('1')", "not a function"),
        ("lambda: 1", "stands where"),
        ("2x", r"Write \*"),
        ("x²", r"power with \^"),
        ("(x + 1", "ends where"),
        ("", "ends where"),
        ("a = b", "Write =="),
        ("exp(a=b)", "only a distribution takes a named argument"),
        ("x.T", "follows a single number"),
        ("Limit(x, x, 0)", "in claims alone"),
        ("exp(a, b)", "2 arguments"),
        ("Exp(a)", "Did you mean 'exp'"),
        ("[1, 2] + [1, 2, 3]", "shapes"),
        ("[[1, 2], [3]]", "differ in length"),
        ("'yes' + 1", "label"),
        ("Max(sqrt(-1), 1)", "not a finite real"),
        ("Max(1/0, 1)", "not real"),
        ("Integral(x, (x, 0, 1))", "in claims alone"),
    ],
)
def test_bad_formulas_are_refused_with_their_cause(text, cause):
    with pytest.raises(FormulaError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "9^9^9",
        "(2*x)^(10^9)",
        "sqrt(2)^(10^9)",
        "exp(10^9*log(9))",
        "exp(exp(exp(100)))",
        "1e999999999",
        "1e" + "9" * 30,
        "factorial(10^9)",
        "binomial(10^9, 10^8)",
        "sqrt(10^19000 + 1)",
        "*".join(["10^19000"] * 1000),
        "(" * 10_000 + "x" + ")" * 10_000,
        "-" * 10_000 + "x",
        "x^" * 10_000 + "x",
        "x+" * 200_000 + "x",
    ],
    ids=lambda text: text[:20],
)
def test_formulas_past_a_limit_are_refused(text):
    with pytest.raises(LimitError, match=r"limit|too many"):
        parse(text)


def test_a_reader_that_reads_claims():
    reader = FormulaReader()
    reader.reads_claims = True
    for expr in sp.Sum(x**k, (k, 0, sp.oo)), sp.Integral(sp.exp(-(x**2) * a), (x, -sp.oo, b), (a, 1, 2)):
        assert reader.read(write(expr)) == expr
    limits = [sp.Limit(a / x, x, b, side) for side in ("+", "-", "+-")]
    for expr in sp.Product(k, (k, 1, a)), sp.Derivative(a * x, (x, 2), a), *limits:
        assert reader.read(write(expr)) == expr
    with pytest.raises(FormulaError, match="both ends"):
        reader.read("Integral(x, x)")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("f(a=1, 2)", "after a named"),
        ("f(1, a=2)", "twice"),
        ("f(c=1)", "no argument"),
        ("f(1, 2, 3)", "3 arg"),
    ],
)
def test_named_arguments_must_fit(call, cause):
    with pytest.raises(FormulaError, match=cause):
        by_position(parse_tree(call), ["a", "b"])


def test_values_cannot_carry_a_formula_past_the_limit():
    with pytest.raises(LimitError):
        substitute(parse("a^a^a"), {a: sp.Integer(9)})


def test_a_long_decimal_exponent_is_ordinary():
    assert float(parse("2.4^0.723456789")) == pytest.approx(2.4**0.723456789, rel=1e-14)
