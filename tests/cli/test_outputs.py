import errno
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.formats.models import example_paths

DAYS = "day,Umbrella\n1,yes\n2,no\n"
KEPT = ["rain.toml", "rain.txt", "net.bif", "other.csv", "other.txt", "wide.txt", "table.bin", "link.json"]
USERS_FILES = {
    "script.py": "import symbcpd\n\nprint(1)\n",
    "notes.md": "# Notes\n\n## Rain\n\nIt rained.\n",
    "line.txt": "One line of prose.\n",
    "page.html": "<!doctype html>\n<p>Mine</p>\n",
    "posterior.csv": "Rain=yes,Rain=no\n0.5,0.5\n",
    "settings.json": '{"loglik": -1.5, "guarantee": "exact"}\n',
    "project.toml": '[project]\nname = "mine"\n',
}
KEPT += USERS_FILES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rain.toml", "rain.txt"):
        Path(name).write_bytes(example_paths()["umbrella"].read_bytes())
    Path("net.bif").write_bytes(
        b"variable A { type discrete [2] {a, b}; }\nprobability (A) { table 1, 0; }\n"
    )
    for name in ("days.csv", "other.csv"):
        Path(name).write_bytes(DAYS.encode())
    Path("other.txt").write_bytes(b"Umbrella\r\nyes\r\nno\r\n")
    Path("wide.txt").write_bytes(f"By day\n{DAYS}3,no\n".replace(",", "\t").encode("utf-16"))
    pd.DataFrame({"Umbrella": ["yes"]}).to_parquet("table.bin")
    for name, text in USERS_FILES.items():
        Path(name).write_text(text)
    os.link("rain.toml", "link.json")
    os.link("other.csv", "link.svg")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "prove 1==1",
        "report umbrella",
        "query net.bif",
        "smooth umbrella days.csv",
        "viterbi umbrella days.csv",
        "sample umbrella 3",
        "convert umbrella",
    ],
)
def test_an_output_replaces_no_file_of_the_users(folder, capsys, line):
    before = contents(folder)
    for name in KEPT:
        assert main([*line.split(), "-o", name]) == 2
        assert "would overwrite" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample umbrella 3 -o rain.toml", "would overwrite"),
        ("convert umbrella other.csv", "would overwrite"),
        ("convert rain.toml link.json --unroll 2", "an input"),
        ("fit umbrella days.csv -o other.txt", "would overwrite"),
        ("filter umbrella days.csv --plot link.svg", "would overwrite"),
        ("filter umbrella days.csv --plot a.svg -o a.svg", "different paths"),
        # The input is absent too, so these show that the output is checked first.
        ("fit absent absent.csv -o absent/m.toml", "cannot write"),
        ("fit absent absent.csv -o m.xdsl", "cannot be written"),
        ("learn absent.csv -o absent/m.toml", "cannot write"),
        ("smooth absent absent.csv --plot a.txt", "no format of a picture"),
        ("report absent -o .", "cannot write"),
        ("export absent -o days.csv/c", "cannot write there"),
    ],
)
def test_every_output_is_checked_before_the_work(folder, capsys, line, message):
    before = contents(folder)
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(
    "lines",
    [
        ["sample umbrella 3 -o out.csv"] * 2,
        ["sample umbrella 3 -o out.json"] * 2,
        [
            f"{name} umbrella days.csv -o out.tsv"
            for name in ("smooth", "smooth", "predict", "loglik", "viterbi", "viterbi", "filter")
        ],
        ["viterbi umbrella days.csv -o out.json"] * 2,
        ["query net.bif -o out.csv", "query net.bif --explain -o out.csv"] * 2,
        ["prove 1==1 -o out.toml"] * 2,
        ["convert net.bif out.bif", "convert net.bif out.txt"] * 2,
        ["fit rain.toml days.csv -o rain.toml --restarts 0 --iterations 1"],
    ],
)
def test_a_command_replaces_its_own_output(folder, lines):
    assert [main(line.split()) for line in lines] == [0] * len(lines)


@pytest.mark.parametrize("line", ["sample umbrella 3 -o out.csv", "viterbi umbrella days.csv -o out.csv"])
def test_data_with_the_columns_of_an_output_is_kept(folder, capsys, line):
    assert main(line.split()) == 0
    edited = Path("out.csv").read_bytes().replace(b"no", b"No").replace(b"yes", b"Yes")
    Path("out.csv").write_bytes(edited)
    assert main(line.split()) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path("out.csv").read_bytes() == edited


def test_a_result_replaces_no_sample(folder, capsys):
    assert main(["sample", "umbrella", "3", "-o", "out.csv"]) == 0
    assert main(["viterbi", "umbrella", "days.csv", "-o", "out.csv"]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_python_calls_replace_no_other_kind(folder):
    model, before = sc.load("umbrella"), contents(folder)
    for save, name in [
        (model.save, "other.csv"),
        (model.save, "table.bin"),
        (model.save, "project.toml"),
        (sc.prove("1 == 1").save, "rain.txt"),
    ]:
        with pytest.raises(sc.Error, match="would overwrite"):
            save(name)
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["umbrella", "battery"])
def test_a_report_replaces_a_report(folder, name):
    report = sc.load(name).report(digits=5, rows=2)
    for ending in ("html", "md", "tex", "txt", "json") * 2:
        report.save(f"report.{ending}")
        assert (folder / f"report.{ending}").stat().st_size > 100


@pytest.mark.parametrize("line", ["prove 1==1 -o a.json", "convert umbrella a.toml", "convert net.bif a.bif"])
def test_a_marked_output_is_replaced_on_another_machine(folder, monkeypatch, line):
    assert main(line.split()) == 0
    monkeypatch.setattr("platformdirs.user_state_path", lambda _: folder / "elsewhere")
    assert main(line.split()) == 0


def test_save_updates_a_model_that_the_user_wrote(folder):
    sc.load("rain.toml").with_parameters(stay=0.9).save("rain.toml")
    assert "value = 0.9" in Path("rain.toml").read_text()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
        (MemoryError(), "not enough memory"),
        (ZeroDivisionError("oops"), "ZeroDivisionError: oops"),
    ],
)
def test_a_failure_has_a_status_of_its_own(monkeypatch, capsys, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("symbcpd.prove", fail)
    assert main(["prove", "1 == 1"]) == 4
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["prove 1==1", "prove 1==2 --json", "sample umbrella 10000"])
def test_a_full_disk_is_no_verdict(line):
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "symbcpd", *line.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (4, 1)
        assert "No space left on device" in done.stderr
        assert subprocess.run(command, stdout=full, stderr=full).returncode == 4


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_a_closed_pipe_is_no_verdict():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "symbcpd", "prove", "1 == 1"], stdout=writer)
    os.close(writer)
    assert done.returncode == 141
