import csv
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.csv import parse, split
from symbcpd.formats.data import read
from symbcpd.formats.schema import read_without_model
from tests.formats.networks import WEATHER, finite

NAN = np.nan
CLEAN = "day,Umbrella,Level\n1,yes,1.25\n2,,-1234.5\n3,no,\n"


@pytest.fixture
def load(tmp_path):
    def load(content, network=WEATHER, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(network, path, **options)

    return load


SAVED_AS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows code page": CLEAN.replace("day", "journée").encode("cp1252"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "thousands points": "day;Umbrella;Level\n1;yes;1,25\n2;;-1.234,5\n3;no;\n",
    "thousands spaces": "day;Umbrella;Level\n1;yes;1,25\n2;;−1\u00a0234,5\n3;no;\n",
    "thousands commas": CLEAN.replace("-1234.5", '"-1,234.5"'),
    "R": '"","Umbrella","Level"\n"1","yes",1.25\n"2",NA,-1234.5\n"3","no",NA\n',
    "numpy": "# Umbrella,Level\nyes,1.25e+00\nnan,-1.2345e+03\nno,nan\n",
    "title": 'Level\nThe 12" gauge; weekly, by Umbrella\n\n' + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "capitals": CLEAN.replace("Umbrella,Level", "UMBRELLA,LEVEL"),
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "ragged ends": "Umbrella,Level,\nyes,1.25\n,-1234.5,,, \nno,,\n",
    "spaced quotes": '"Umbrella", "Level", "x"\n "yes" , "1.25", 12" wide\n"", -1234.5,"a "", ""b"\nno,,\n',
    "notes": 'Umbrella,Level,"note, if any"\nyes,1.25, "a, b"\n,-1234.5,"two\nlines"\nno,,x\0\n',
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_files_as_people_save_them(load, style):
    columns = load(SAVED_AS[style]).columns
    assert list(columns) == ["Umbrella", "Level"]
    assert_array_equal(columns["Umbrella"], [0, -1, 1])
    assert_array_equal(columns["Level"], [1.25, -1234.5, NAN])


@pytest.mark.parametrize(
    ("content", "levels"),
    [
        ("Level\n1\n\n3\n", [1, NAN, 3]),
        ("Level\n\n1\n \n3\n\n\n", [NAN, 1, NAN, 3]),
        ('Level\n1\n""\n', [1, NAN]),
        ("Level\n1\n \n", [1]),
        ("Level,\n1,\n\n3,\n", [1, NAN, 3]),
        ("Level,Count\n1,1\n,\n\n3,3\n,\n", [1, NAN, 3, NAN]),
        ("Level,note\n1,odd\n,\n3,\n", [1, NAN, 3]),
        ("sequence,Level\na,1\n,\nb,3\n", [1, 3]),
    ],
)
def test_an_empty_row_is_a_missing_step_unless_it_only_spaces_the_table(load, content, levels):
    assert_array_equal(load(content).columns["Level"], levels)


def test_bare_separators_below_the_table_are_left_out_with_a_warning(load):
    with pytest.warns(DataWarning, match="from line 3 on"):
        assert load("Level,Count\n1,1\n,\n,\n").rows == 1


@pytest.mark.parametrize(
    ("content", "levels"),
    [
        ("Level\n1,5\n-2\n", [1.5, -2]),
        ("Level\n1.120\n963\n", [1.12, 963]),
        ("day;Level\n1;1,120\n", [1.12]),
        ("Count\tLevel\n2,0\t1.120\n", [1120]),
        ('Count,Level\n2.0,"1,120"\n', [1120]),
    ],
)
def test_the_decimal_mark_is_taken_from_the_cells_that_prove_it(load, content, levels):
    assert load(content).columns["Level"].tolist() == levels


@pytest.mark.parametrize(
    "content", ["X\nNone\nNA\nLow\n\nNone\n", 'n,X\n1,None\n2,NA\n3,Low\n4,\n5,"None"\n']
)
def test_the_labels_none_and_na_are_not_missing(load, content):
    assert load(content, finite(["None", "NA", "Low"])).columns["X"].tolist() == [0, 1, 2, -1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_survive_each_encoding(load, encoding):
    seasons = finite(["été", "früh"])
    assert load("X\nfrüh\nété\n".encode(encoding), seasons).columns["X"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("no", "nah"), "column 'Umbrella', row 3 (line 6): 'nah' is not a state"),
        ('a,Level\n"two\nlines",1\n\nb,x\n', "column 'Level', row 2 (line 5): 'x' is not a finite number"),
        ("Level\n" + "1\n" * 2000 + "inf\n", "row 2001 (line 2002): 'inf' is not a finite number"),
        ("day,Level\n,metres\n1,2\n", "row 1 (line 2): 'metres' is not a finite number"),
        ("Level\n1,120\n963\n", "'1,120' is ambiguous"),
        ("day;Level\n1;1.120\n2;963\n", "'1.120' is ambiguous"),
        ("day;Level\n1;1,5\n2;2.5\n", "'2.5' does not use the decimal mark of the other cells"),
        ("day,Level\n1,1,5\n", "line 2: the header has 2 cells, but this line has 3"),
        (CLEAN + "Source: gauge 4\n", "line 5: the header has 3 cells, but this line has 1"),
        (CLEAN + "Total,,-1233.25\n", "line 5: 'Total' marks a summary"),
        ('Level,note\n1,ok\n2,"open\n3,ok\n', "line 3: a quote is not closed"),
        ('Level,note\n1,"open\n2,"ok"\n', "line 2: a quote is not closed"),
        ('Level,note\n1,"a\nb"\n\n2,b,c\n', "line 5: the header has 2 cells, but this line has 3"),
        ("Count\n1\n2.5\n", "row 2 (line 3): 2.5 is not a whole number"),
        ("Level,Level\n1,2\n", "both give node 'Level'"),
        ("Level,umbrella\n1,yes\n", "column 'umbrella' matches no node, but is nearly 'Umbrella'"),
        ("Report\nday;Umbrela\n1;yes\n", "column 'Umbrela' matches no node, but is nearly 'Umbrella'"),
        ("1,2\n3,4\n", "no column matches a node. The columns are '1', '2'"),
        ("sequence,day\n1,2\n", "no column matches a node"),
        ("Level\n\n", "there are no rows below the header"),
        ("", "the file is empty"),
        (b"PK\x03\x04Level", "the file is not text"),
        (b"PAR1\0\0 cut short", "the Parquet file is damaged"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_file(load, content, message):
    with pytest.raises(DataError, match=f"data.csv: .*{re.escape(message)}"):
        load(content)


@pytest.mark.parametrize(
    "content",
    [
        "A,B\nx,1.5\ny,2.5\n",
        "A;B\nx;1,5\ny;2,5\n",
        "C;A;B\n1,5;x;1,5\n2,5;y;2,5\n",
        "Survey,\n,\nA,B\nx,1.5\ny,2.5\n",
        "Survey, 2024\nC,A,B\n0,x,1.5\n1,y,2.5\n",
        "First,,Second,\nC,D,A,B\n0,0,x,1.5\n1,1,y,2.5\n",
        ",A,B\n0,x,1.5\n1,y,2.5\n",
        "A,B,\nx,1.5,a note\ny,2.5,\n",
        "A,B\nx,1.5,\ny,2.5,\n",
        "sep=|\nA|B\nx|1.5\ny|2.5\n",
    ],
)
def test_without_a_model_the_header_is_found_by_its_shape(content):
    table = parse(content.encode(), None)
    assert (table.columns["A"].to_pylist(), table.numbers("B").tolist()) == (["x", "y"], [1.5, 2.5])


def test_without_a_model_one_column_of_decimal_commas_stays_one():
    assert parse(b"B\n1,5\n2,5\n", None).numbers("B").tolist() == [1.5, 2.5]


def test_without_a_model_a_total_is_refused_but_a_label_like_it_is_not():
    with pytest.raises(DataError, match="line 4: 'Total' marks a summary"):
        parse(b"A,B\nx,1\ny,2\nTotal,3\n", None)
    assert len(parse(b"A,B\naverage,1\ngood,2\naverage,3\n", None).lines) == 3


@pytest.mark.parametrize("twin", ["Yes", "yes.", "ｙｅｓ"])
def test_labels_that_look_alike_are_pointed_out(twin):
    with pytest.warns(DataWarning, match=f"{twin}.* look alike"):
        (variable,), _ = read_without_model({"A": ["yes", "no", twin]}, None, None, {})
    assert len(variable.states) == 3


@pytest.mark.slow
@given(st.data(), st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_splitting_undoes_the_standard_writer(data, separator, quoting):
    cells = st.text(f'a1é"\n {separator}', max_size=4).map(str.strip)
    rows = data.draw(st.lists(st.lists(cells, min_size=3, max_size=3), min_size=1, max_size=5))
    lines = []
    for row in rows:
        file = io.StringIO()
        csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n").writerow(row)
        lines.append(file.getvalue()[:-1] + separator * data.draw(st.integers(0, 2)) + "\n")
    table, starts = split("".join(lines).encode(), separator, 3, least=3, first_line=1)
    assert [list(row.values()) for row in table.to_pylist()] == rows
    assert starts.tolist() == [1 + "".join(lines[:at]).count("\n") for at in range(len(rows))]


@pytest.mark.parametrize("style", ["{};{}", "{};{} ", "{},{}"])
def test_a_long_file_keeps_every_digit(load, style):
    rng = np.random.default_rng(0)
    levels = rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)
    levels[::7] = NAN
    states = rng.integers(-1, 2, 5000)
    rows = [style.format(["yes", "no", "NA"][s], x) for s, x in zip(states, levels.tolist(), strict=True)]
    text = "\n".join([style.format("Umbrella", "Level"), *rows]).replace("nan", "NA")
    columns = load(text.replace(".", ",") if ";" in style else text).columns
    assert_array_equal(columns["Level"], levels)
    assert_array_equal(columns["Umbrella"], states)


def test_reading_a_file_does_not_import_pandas(tmp_path):
    (tmp_path / "data.csv").write_text("A;B\n" + "yes;1,5\n" * 3000 + "\nno;2;\n")
    script = """
import sys
from symbcpd.formats import codes, files, tables
table = files.from_file(sys.argv[1], bool)
print(len(codes.coded(table.columns["A"]).cells), tables.as_array(table.columns["A"])[-1])
print(table.numbers("B").sum(), table.numbers("A"), "pandas" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "data.csv"], text=True)
    assert printed.split() == ["2", "no", "4502.0", "None", "False"]


@pytest.mark.parametrize("name", ["absent.csv", "", "*.csv", "nul\0.csv"])
def test_a_path_is_only_a_path(tmp_path, name):
    (tmp_path / "data.csv").write_text(CLEAN)
    with pytest.raises(DataError, match="cannot read the file"):
        read(WEATHER, tmp_path / name)
