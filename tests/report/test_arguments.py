import random
import shutil
import subprocess
from fractions import Fraction
from itertools import pairwise
from xml.etree import ElementTree

import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.proof.checker.reading import read as read_term
from symbcpd.proof.latex.sentences import read
from symbcpd.report import document as doc
from symbcpd.report.chains.lines import broken
from symbcpd.report.chains.spelling import tree_of
from symbcpd.report.chains.typesetting import typeset
from symbcpd.symbolic.parser import parse_tree
from symbcpd.symbolic.reader import FormulaReader
from symbcpd.symbolic.tidying import tidied
from symbcpd.symbolic.trees import text_of
from tests.oracles import reals

GAUSSIAN = "Integral(exp(-x^2/(2*s^2)), (x, -oo, oo))"
ENTROPY = "Entropy(Beta(a, b)) == log(beta(a, b)) - (a - 1)*digamma(a) - (b - 1)*digamma(b)"
ENTROPY += " + (a + b - 2)*digamma(a + b)"
POINT = {"a": 2.5, "b": 1.5, "s": 0.7, "p": 0.6, "m": 0.3}


def number(text):
    reader = FormulaReader({name: sp.Rational(str(value)) for name, value in POINT.items()})
    reader.reads_claims = True
    return float(reader.read(text).doit())


def test_a_proof_runs_from_the_left_side_to_the_right_as_they_were_typed():
    text = str(sc.prove(f"{GAUSSIAN} == s*sqrt(2*pi)", "s > 0"))
    assert text.partition("=====\n\n")[2].splitlines() == [
        f"  {GAUSSIAN}",
        "  = s*Integral(exp(-t^2/2), (t, -oo, oo))   [x = s*t]",
        "  = s*sqrt(2*pi)   [the Gaussian integral]",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claim", "assume"),
    [
        ("Integral(x^2*exp(-(x - m)^2/(2*s^2)), (x, -oo, oo)) == sqrt(2*pi)*s*(m^2 + s^2)", "s > 0"),
        ("1/p == Sum(k*p*(1 - p)^(k - 1), (k, 1, oo))", "0 < p < 1"),
        ("Integral(Abs(x)*exp(-x), (x, -1, 1)) + 1 > m", "m < 1"),
    ],
)
def test_each_line_of_a_chain_equals_the_one_before(claim, assume):
    section = sc.prove(claim, assume).blocks()[-1]
    checked = 0
    for block in (block for block in section.blocks if isinstance(block, doc.Equations)):
        forms = [["", str(block.lines[0].left)]] * (block.lines[0].left is not None)
        for line in block.lines:
            if line.mark in ("+", "-", "*"):
                forms[-1][1] += f" {line.mark} {line.right}"
            else:
                forms.append([line.mark, str(line.right)])
        for (_, before), (mark, after) in pairwise(forms):
            if mark == "==":
                assert mpmath.almosteq(number(before), number(after), 1e-9), after
                checked += 1
    assert checked >= 2


def test_long_proofs_keep_to_short_lines():
    text = str(sc.prove(ENTROPY, ["a > 0", "b > 0"]))
    assert "Proved." in text
    assert max(map(len, text.splitlines())) <= 130


@pytest.mark.parametrize(
    ("claim", "sides"),
    [
        (f"{GAUSSIAN} == 2.5*s", ("5.01326", "5")),
        ("pi == 3.14159265", ("3.14159265359", "3.14159265000")),
        ("erf(20) == 1", ("1 - 5.40e-176", "1")),
        ("1 < 2 < 3/2", ("2", "1.50000")),
        ("exp(1) != exp(1)", ("2.71828", "2.71828")),
    ],
)
def test_a_counterexample_shows_both_sides(claim, sides):
    proof = sc.prove(claim, "s > 0" if "s" in claim else ())
    assert proof.sides == sides
    assert f"the left side is {sides[0]} and the right side {sides[1]}" in str(proof)


@pytest.mark.parametrize(
    "text",
    [
        "-(a - b)^2/(2*s) - (-a)^2*(1/b)^(a/2)",
        "a*(-b)/(s/p) - 2*3^a*exp(a)^2",
        "Sum(k + a, (k, 0, 3))*b - Product(k, (k, 1, 3))*Sum(-k, (k, 1, 2))",
        "Integral(x*y - 1, (y, 0, x), (x, 0, a))/b + log(a)^2*factorial(a + 1)",
        "Abs(m - 1)*besseli(1, a)/binomial(4, 2) + polygamma(2, a)*1e-3 + sqrt(a)^3",
        "Piecewise((a, m > 1), (b, True))*2 + 1/2*(a - 1)*3 + a*b/3*exp(a)/2",
    ],
)
def test_typesetting_and_tidying_keep_the_value(text):
    tree = parse_tree(text)
    for other in tidied(tree), read(f"${typeset(tree)}$", [], is_formula=True).claim:
        assert mpmath.almosteq(number(text_of(other)), number(text), 1e-12), text_of(other)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x @ A @ y", r"x^{\top} A y"),
        ("x.T @ A @ y", r"x^{\top} A y"),
        ("(A @ x) @ y", r"(A x)^{\top} y"),
        ("x @ y.T @ A", r"x y^{\top} A"),
        ("pdf(Normal(0, s), t)", r"\mathcal{N}(t \mid 0, s^{2})"),
    ],
)
def test_vectors_are_set_as_columns(text, expected):
    n = parse_tree("n")
    assert typeset(parse_tree(text), {"x": (n,), "y": (n,), "A": (n, n)}) == expected


def test_names_stay_text_in_every_format(tmp_path):
    claim = r"Integral(`<b>\input{x}%`*x, (x, 0, 2)) == 2*`<b>\input{x}%`"
    for ending in (".tex", ".md", ".html"):
        path = tmp_path / f"proof{ending}"
        assert main(["prove", claim, "-o", str(path)]) == 0
        assert "<b>" not in path.read_text() and r"\input" not in path.read_text()
    body = path.read_text().partition("<body>")[2].partition("</body>")[0]
    assert ElementTree.fromstring(f"<body>{body}</body>").findall(".//div[@class='chain']")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs pdflatex")
@pytest.mark.parametrize("claim", [ENTROPY, "KL(Normal(a, b), Laplace(0, 1)) == 1", "log(a) <= a - 1"])
def test_pdflatex_sets_a_proof_within_the_margins(claim, tmp_path):
    sc.prove(claim, ["a > 0", "b > 0"]).save(tmp_path / "proof.tex")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "proof.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=True)
    assert "Overfull" not in log.stdout


def formula(draw, depth):
    if not depth:
        return draw.choice(["a", "b", "0", "1", "2", "6", "sqrt(2)", "sqrt(pi)", "0.5", "250"])
    x, y, z = (formula(draw, draw.choice([depth - 1, draw.randrange(depth)])) for _ in range(3))
    forms = [
        "-{}",
        "({} - {} + {})",
        "(-{} - {})",
        "({}*{}/{})",
        "({}/{}*{})",
        "({}/{}/{})",
        "({})^(-1)",
        "({})^2",
    ]
    return draw.choice([*forms, "atan({})", "({})^1", "({}*{})"]).format(x, y, z)


@pytest.mark.parametrize("count", [60, pytest.param(1500, marks=pytest.mark.slow)])
def test_no_way_of_writing_a_random_formula_changes_its_value(count):
    draw, point, checked = random.Random(count), {"a": Fraction(7, 5), "b": Fraction(-3, 11)}, 0
    for text in (formula(draw, 4) for _ in range(count)):
        try:
            right = reals.value(text, **point)
        except reals.Undefined:
            continue
        tree, spelled = parse_tree(text), tree_of(read_term(text))
        texts = [text_of(tidied(tree)), text_of(spelled)]
        texts += [" ".join(mark + text_of(line) for mark, line in broken(each)) for each in (tree, spelled)]
        texts += [text_of(read(f"${typeset(each)}$", [], is_formula=True).claim) for each in (tree, spelled)]
        for other in texts:
            assert mpmath.almosteq(reals.value(other, **point), right, 1e-12, 1e-15), (text, other)
        checked += 1
    assert checked > count / 2
