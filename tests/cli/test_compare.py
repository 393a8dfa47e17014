import csv
import json
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc
from symbcpd.cli.main import main

ROWS = [[0.2, 0.3, 0.5], [0.5, 0.25, 0.25], [0, 0.5, 0.5]]
PAIRS = [np.log(2) - 1 / 4, stats.entropy([1, 1], [4, 1])]


def test_a_list_gives_a_matrix_for_each_measure():
    found = sc.compare(ROWS, ["kl", "total-variation"], digits=20, unit="bits")
    assert np.allclose(
        found.matrix(), [[stats.entropy(p, q, base=2) for q in ROWS] for p in ROWS], rtol=1e-14
    )
    apart = [[abs(np.subtract(p, q)).sum() / 2 for q in ROWS] for p in ROWS]
    assert np.allclose(found.to_pandas("total_variation"), apart, rtol=1e-14)
    assert found[found.rows[0], found.rows[1], "total_variation"].text == "0.30000000000000000000"


def test_pairs_of_anything_and_one_that_fails():
    die = {"a": 0.5, "b": 0.5}
    found = sc.compare(
        [(stats.norm(), "Normal(m, 1)"), ("Poisson(1)", stats.norm()), (die, {"b": 1, "a": 0})]
    )
    results = found.to_dict()["results"]
    assert (results[0]["expr"], results[2]["value"]) == ("m**2/2", "inf")
    assert "p is a count" in results[1]["reason"] and "1. p is a count" in str(found)
    with pytest.raises(sc.Error, match="p is a count"):
        found["Poisson(1)", "Normal(0, 1)"]


@pytest.mark.parametrize(
    "text",
    [
        "Normal(0, 1), Normal(1, 2)\n[0.5, 0.5], Bernoulli(0.2)",
        "My pairs\n\n# note (1)\nfirst: Normal(0,\n  1) vs Normal(1, 2)  # two lines\n"
        "second\t[0.5, 0.5] || Bernoulli(0.2)\n",
        '\ufeffRun (2024);;\r\nName;Q;P;note\r\na;"Normal(1, 2)";Normal(0, 1);x\r\n'
        ';;;\r\nb;Bernoulli(0.2);[0.5, 0.5];"y, ""z"""\r\n',
        "```\n| p | q |\n|---|---|\n| Normal（0，1） | Normal(1, 2) |\n| [0.5, 0.5] | Bernoulli(0.2) |\n```",
        '[{"p": "Normal(0, 1)", "q": "Normal(1, 2)", "kl": 0.4}, [[0.5, 0.5], "Bernoulli(0.2)"]]',
    ],
)
def test_a_file_of_pairs_as_people_write_it(text, tmp_path, capsys):
    (tmp_path / "pairs").write_bytes(text.encode())
    assert main(["compare", str(tmp_path / "pairs"), "--json"]) == 0
    assert [float(each["value"]) for each in json.loads(capsys.readouterr().out)["results"]] == pytest.approx(
        PAIRS
    )


def test_every_format_holds_the_value_and_keeps_names_as_text(tmp_path):
    found = sc.compare({"=1+1": "Normal(0, 1)", "<b>_&%": "Normal(1, 2)"}, digits=12)
    for ending in ("html", "md", "tex", "txt", "json", "csv"):
        found.save(path := tmp_path / f"report.{ending}")
        assert "0.443147180560" in path.read_text()
    assert "<b>_" not in (tmp_path / "report.html").read_text()
    lines = list(csv.DictReader((tmp_path / "report.csv").open()))
    assert not lines[1]["p"].startswith("=") and float(lines[1]["value"]) == pytest.approx(PAIRS[0])


@pytest.mark.slow
def test_the_known_divergences_on_other_processes_and_in_latex(tmp_path):
    cases = json.loads((Path(__file__).parents[1] / "cases/kl.json").read_text())[:8]
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        found = sc.compare(cases, digits=10, executor=pool)
    values = [float(each["value"]) for each in found.to_dict()["results"]]
    assert values == pytest.approx([float(case["kl"]) for case in cases], rel=1e-9)
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    found.save(tmp_path / "report.tex")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "report.tex"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
        timeout=120,
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", [], "no distribution"),
        ("Normal(0, 1)", [], "nothing to compare"),
        ("Normal(0, 1), Normal(1, 1)\nNormal(0, 1)", [], "line 2: it is one distribution, among pairs"),
        ("Normal(0, 1)\nNormal(0, -1)", [], "line 2"),
        ("Normal(0, 1)\nNormal(0, 1\nNormal(0, 2)", [], "line 2: a bracket is never closed"),
        ("Normal(0, 1)\nNormal 0 1", [], "line 2: 'Normal 0 1' is not one distribution"),
        ("Normal 0 1\nNormal(0, 1)\nNormal(0, 2)", [], "line 1"),
        ("a = Normal(0, 1)\na = Normal(0, 2)", [], "'a' is used twice"),
        ("p,q\nNormal(0, 1),", [], "line 2: it has no q"),
        ('[["Normal(0, 1)"', [], "not valid JSON"),
        ("Poisson(1)\n" * 101, [], "limit"),
        ("Poisson(1), Poisson(2)", ["--measure", "helinger"], "Did you mean 'hellinger'"),
        ("Poisson(1), Poisson(2)", ["--measure", "kl", "--order", "2"], "only renyi"),
        ("Poisson(1), Poisson(2)", ["-o", "report.doc"], ".csv"),
    ],
)
def test_bad_input_is_named(text, options, message, tmp_path, capsys):
    (tmp_path / "list.txt").write_text(text)
    assert main(["compare", str(tmp_path / "list.txt"), *options]) == 2
    assert message in capsys.readouterr().err
