import json

import pytest

import symbcpd as sc
from symbcpd.cli.main import main

CLAIMS = r"""
title = "Appendix <A> & 100%"
assume = ["s > 0", "n > 1"]

[claims.gaussian]
claim = '\int_{-\infty}^\infty e^{-x^2/(2s^2)}\,dx = \sqrt{2\pi}\,s'

[claims."eq:bound"]
claim = "log(x) <= x - 1"
assume = "x > 0"

[claims.applied]
claim = "s*log(n/s) <= n - s"
use = "eq:bound at x = n/s"
why = "a note of the author's"
"""
PAPER = r"""\documentclass{article}
\newcommand{\Ga}[1]{\Gamma\left(#1\right)} \newcommand{\opt}[2][1]{#2}
\begin{document}
% \label{half}
\begin{align}
  \Ga{\tfrac12} &= \int_0^\infty \frac{e^{-x}}{\sqrt x}\,dx \nonumber \\
                &= \sqrt\pi, \label{half} \\
  \Ga{3} &= 6 \label{slip}
\end{align}
\end{document}
"""


@pytest.fixture
def write(tmp_path):
    def written(text, name="claims.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return written


def test_one_report_and_certificates_that_verify_alone(write, tmp_path, capsys):
    page, folder = tmp_path / "report.html", tmp_path / "certificates"
    path = write(CLAIMS.replace("\n", "\r\n"), encoding="utf-16")
    assert main(["prove", path, "-o", str(page), "--certificates", str(folder)]) == 0
    assert "3 of 3 claims came out as expected." in capsys.readouterr().out
    assert "Appendix &lt;A&gt; &amp; 100%" in page.read_text()
    proofs = {file.stem: sc.load_proof(file) for file in folder.iterdir()}
    assert {name: proof.assumptions for name, proof in proofs.items()} == {
        "gaussian": ("s > 0",),
        "eq-bound": ("x > 0",),
        "applied": ("s > 0", "n > 1"),
    }
    assert "lemma" in [step.rule for step in proofs["applied"].steps]


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ('claim = "pi == 3"', 1),
        ('claim = "pi == 3"\nexpect = "refuted"', 0),
        ('claim = "pi > 3"\nexpect = "refuted"', 1),
        ('claim = "e > 2"', 3),
        ('claim = "pi > "', 2),
    ],
)
def test_one_exit_status(write, more, status):
    assert main(["prove", write(f'[claims.a]\nclaim = "1 < 2"\n[claims.b]\n{more}'), "--json"]) == status


def test_a_list_in_json(write):
    found = sc.prove_file(write(json.dumps([{"name": "a", "claim": "x^2 >= 0"}, "1 > 2"]), "claims.json"))
    assert {name: proof.verdict for name, proof in found.items()} == {"a": "proved", "2": "refuted"}


def test_the_papers_own_equations_are_checked(write):
    write(PAPER, "paper.tex")
    found = sc.prove_file(write('paper = "paper.tex"\n[claims.half]\n[claims.b]\nequation = "slip"'))
    assert found["half"].reading == "gamma(1/2) == Integral(exp(-x)/sqrt(x), (x, 0, oo)) == sqrt(pi)"
    assert (found["half"].verdict, found["b"].sides, found.verdict) == ("proved", ("2.00000", "6"), "refuted")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '[claims.a]\nclaim = "x > 0"\nasume = "x > 1"',
            "claim 'a': the key 'asume' is unknown. Did you mean",
        ),
        ('[claims.a]\nclaim = "1 > 0"\nuse = "b"\n[claims.b]\nclaim = "1 > 0"', "'b' is no earlier claim"),
        ('[claims.3.1]\nclaim = "1 > 0"', "A name with a dot goes in quotes"),
        ('[claims.a]\nclaim = "\\int x"', "line 2.*single quotes"),
        ('[claims.a]\nclaim = "\\frac12 > 0"', "'single quotes' in TOML"),
        ("[claims.a]\nclaim = 3", "Give text"),
        ("[claims]", "no claims"),
        ('paper = "gone.tex"\n[claims.a]', "gone.tex: cannot read"),
    ],
)
def test_a_bad_file_names_the_place(write, text, cause):
    with pytest.raises(sc.Error, match=f"claims.toml: .*{cause}"):
        sc.prove_file(write(text))
