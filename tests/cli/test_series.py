import csv
import io
import json
import math
from fractions import Fraction

import pytest

from symbcpd.cli.main import main

DRIVEN = """
[nodes.Push]
input = true

[nodes.loglik]
states = ["=cmd()", "low"]
parents = ["loglik[t-1]"]
initial = [1, 0]
cpd = [[0, 1], [1, 0]]

[nodes.Wind]
size = 2
parents = ["loglik", "Push"]
cpd = "Normal([Push, 10*(loglik == 'low')], [1, 2])"
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "days.csv").write_text("day,Umbrella\n1,yes\n2,yes\n")
    (tmp_path / "driven.toml").write_text(DRIVEN)
    (tmp_path / "push.csv").write_text("Push\n1\n2\n")

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        assert not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    return run


def table(text, **dialect):
    return list(csv.reader(io.StringIO(text), **dialect))


def test_loglik(run):
    assert float(run("loglik umbrella days.csv")) == pytest.approx(math.log(703 / 2000))
    assert run("loglik umbrella days.csv --exact") == "log(703/2000)\n"
    assert json.loads(run("loglik umbrella days.csv --json --backend native")) == {
        "loglik": pytest.approx(math.log(703 / 2000)),
        "guarantee": "exact",
        "stderr": 0,
        "observed": ["Umbrella"],
    }


@pytest.mark.parametrize(
    ("command", "rain"),
    [
        ("filter", ["9/11", "621/703"]),
        ("smooth", ["621/703", "621/703"]),
        ("smooth --lag 0", ["9/11", "621/703"]),
    ],
)
def test_posteriors_in_each_form(run, command, rain):
    line = f"{command} umbrella days.csv"
    header, *dated = table(run(line))
    assert header == ["day", "Rain=yes", "Rain=no"] and [row[0] for row in dated] == ["1", "2"]
    rows = [row[1:] for row in dated]
    assert [float(row[0]) for row in rows] == pytest.approx([float(Fraction(p)) for p in rain])
    assert [row[1] for row in table(run(f"{line} --exact"))[1:]] == rain
    result = json.loads(run(f"{line} --json"))
    assert result["Rain"] == {
        "states": ["yes", "no"],
        "probabilities": [pytest.approx(list(map(float, row)), rel=1e-14) for row in rows],
    }
    assert (result["observed"], result["loglik"]) == (["Umbrella"], pytest.approx(math.log(703 / 2000)))


def test_results_stand_in_the_rows_of_interleaved_sequences(run, tmp_path):
    (tmp_path / "two.csv").write_text("sequence,Umbrella\nb,yes\n=a,no\nb,yes\n")
    assert run("viterbi umbrella two.csv") == "sequence,Rain\nb,yes\n'=a,no\nb,yes\n"
    rows = table(run("predict umbrella two.csv --steps 2 --exact"))
    assert [row[:2] for row in rows] == [
        ["sequence", "step"],
        ["b", "1"],
        ["b", "2"],
        ["'=a", "1"],
        ["'=a", "2"],
    ]
    assert Fraction(rows[1][2]) == Fraction(3, 10) + Fraction(4, 10) * Fraction(621, 703)


def test_observed_hides_a_column(run, tmp_path):
    (tmp_path / "both.csv").write_text("day,Rain,Umbrella\n1,no,yes\n2,no,yes\n")
    assert "leaves no node hidden" in run("smooth umbrella both.csv", status=2)
    assert run("smooth umbrella both.csv --observed Umbrella") == run("smooth umbrella days.csv")
    assert run("loglik umbrella both.csv --observed Rain,Umbrella") == run("loglik umbrella both.csv")


def test_a_sample_reads_back_and_its_labels_stay_text(run, tmp_path):
    assert run("sample driven.toml 2 --seed 1 --inputs push.csv -o drawn.tsv") == ""
    rows = table((tmp_path / "drawn.tsv").read_text(), delimiter="\t")
    assert [row[:2] for row in rows] == [["Push", "loglik"], ["1.0", "'=cmd()"], ["2.0", "low"]]
    drawn = json.loads(run("sample driven.toml --steps 2 --seed 1 --inputs push.csv --json"))
    assert drawn["loglik"] == ["=cmd()", "low"]
    assert drawn["Wind"] == [list(map(float, row[2:])) for row in rows[1:]]

    ahead = list(
        csv.DictReader(io.StringIO(run("predict driven.toml drawn.tsv --steps 2 --inputs push.csv")))
    )
    assert [(row["Wind[0].mean"], row["Wind[1].mean"], row["Wind[1].sd"]) for row in ahead] == [
        ("1.0", "0.0", "2.0"),
        ("2.0", "10.0", "2.0"),
    ]
    result = json.loads(run("filter driven.toml drawn.tsv --observed Wind --json"))
    assert result["loglik"]["probabilities"] == [[1, 0], [0, 1]]
    assert result["loglik_"] == pytest.approx(float(run("loglik driven.toml drawn.tsv")))


def test_impossible_data_gives_valid_json_and_no_file(run, tmp_path):
    (tmp_path / "never.csv").write_text("Push,loglik,Wind[0],Wind[1]\n0,low,0,0\n")
    assert json.loads(run("loglik driven.toml never.csv --json"))["loglik"] == "-inf"
    assert "never.csv: row 1 (line 2)" in run("viterbi driven.toml never.csv -o out.csv", status=2)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("loglik umbrella absent.csv", "absent.csv: cannot read the file"),
        ("loglik umbrella push.csv", "no column matches a node"),
        ("smooth umbrella days.csv -o ./days.csv", "would overwrite an input"),
        ("smooth umbrella days.csv -o out.parquet", "written as text"),
        ("smooth umbrella days.csv --lag -1", "`lag` is -1"),
        ("predict umbrella days.csv --steps 0", "`steps` is 0"),
        ("sample driven.toml 2", "--inputs"),
    ],
)
def test_bad_input_is_a_message(run, line, message):
    assert message in run(line, status=2)


def test_a_name_that_a_spreadsheet_would_run_is_read_back(tmp_path, capfd):
    model, data = tmp_path / "model.toml", tmp_path / "data.csv"
    model.write_text('[nodes."=A1"]\nstates = ["@x", "y"]\ncpd = [1, 0]\n')
    assert main(["sample", str(model), "2", "-o", str(data)]) == 0
    assert data.read_text().split() == ["'=A1", "'@x", "'@x"]
    assert main(["loglik", str(model), str(data)]) == 0
    assert float(capfd.readouterr().out) == 0
