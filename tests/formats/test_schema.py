import numpy as np
import pandas as pd
import pytest

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.formats.schema import read_without_model

AGES = [str(18 + 7 * at % 61) for at in range(2000)]


@pytest.fixture
def learned(tmp_path):
    def learned(cells, **states):
        path = tmp_path / "d.csv"
        path.write_text("a,b\n" + "".join(f"{cell},{at % 7}.5\n" for at, cell in enumerate(cells)), "utf-8")
        (variable, _), rows = read_without_model(path, None, None, states)
        return variable.states and list(variable.states), "a" in rows.incomplete

    return learned


@pytest.mark.filterwarnings("ignore::symbcpd.errors.DataWarning")
@pytest.mark.parametrize(
    ("cells", "states", "has_missing"),
    [
        (["3.1", "3.10", "3.2"] * 300, ["3.1", "3.10", "3.2"], False),
        (["0.1", "0.10", "0.2"] * 30, ["0.1", "0.10", "0.2"], False),
        (["1.5", "1.50", *(f"1.{at:02}" for at in range(30))] * 9, None, False),
        (["007", "7", "NA"] * 30, ["007", "7"], True),
        (["1", "1.0", "2.00", "+2"] * 30, [1, 2], False),
        (["1_2", "12"] * 30, ["12", "1_2"], False),
        (["9007199254740992", "9007199254740993"] * 5, [str(2**53), str(2**53 + 1)], False),
        (["1", "2", "3", "4+"] * 30, ["1", "2", "3", "4+"], False),
        (["true", "True", "FALSE", "None"] * 30, [False, True], True),
        (["None", "Low"] * 30, ["Low", "None"], False),
        (["Na", "K", "Cl"] * 30, ["Cl", "K", "Na"], False),
        (["AA", "Aa", "aa"] * 30, ["AA", "Aa", "aa"], False),
        (["NA", "EU", "APAC", ""] * 30, ["APAC", "EU", "NA"], True),
        (['"NA"', "EU"] * 30, ["EU", "NA"], False),
        (["NA", '"EU"', '"US"'] * 30, ["EU", "US"], True),
        (["yes", "no", "NA"] * 30, ["no", "yes"], True),
        (["red", "blue"] * 30 + ["NA"] * 9, ["blue", "red"], True),
        (["'-low", "'=x", "'tis"] * 30, ["'tis", "-low", "=x"], False),
        (["'-1", "0", "1"] * 30, ["-1", "0", "1"], False),
        (["NA", *AGES], None, True),
        (["1.5", "1.50", "2.25", "3.5", "0.75"], None, False),
    ],
)
def test_what_a_column_of_a_file_is(learned, cells, states, has_missing):
    assert learned(cells) == (states, has_missing)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*AGES[:5], "?", *AGES], r"row 6 \(line 7\): '\?' stands among numbers"),
        (["years", *AGES[:30]], "'years' stands among numbers"),
        (["0", "1", "-"] * 30, "'-' stands among numbers"),
        (["0", "1"] * 30 + ["l"], "'l' stands among numbers"),
        (["true", "false"] * 30 + ["ture"], "'ture' stands among true or false"),
        (["0", "1", "2"] * 30 + ["1.5"], "row 91.*1.5 is the only fraction"),
        ([f"{age}%" for age in AGES], "a number with a unit"),
        (["1.5", "2.5"] * 90 + ["2.50"], "'2.50' may or may not be the same as '2.5'"),
        (["NA", "EU", "APAC"] * 300, "'NA' may be a missing value, or a state"),
        (["NA", "Europe", "Asia"] * 30, "'NA' may be a missing value, or a state"),
        (["red", "blue"] * 30 + ["NA", ""], "'NA' may be a missing value, or a state"),
        ([f"3.{at}" for at in range(30)] * 9, "'3.10' may or may not be the same as '3.1'"),
        (["yes", "no", "Yes"] * 30, "'Yes', 'yes' look alike"),
    ],
)
def test_an_ambiguous_cell_is_named(learned, cells, message):
    with pytest.raises(sc.DataError, match=f"d.csv: column 'a'.*{message}"):
        learned(cells)


@pytest.mark.parametrize("other", ["1.5", "NA"])
def test_a_rare_na_among_words_is_never_silent(tmp_path, other):
    (tmp_path / "d.csv").write_text("a,b\n" + "Europe,2.5\nAsia,3.5\n" * 30 + f"NA,4.5\nAsia,{other}\n")
    with pytest.warns(sc.DataWarning, match="column 'a': 'NA' is taken for a missing value"):
        assert "a" in read_without_model(tmp_path / "d.csv", None, None, {})[1].incomplete


def test_states_settle_what_na_is(learned, tmp_path, capsys):
    cells = ["NA", "EU", "APAC"] * 30
    assert learned(cells, a=["EU", "APAC"]) == (["EU", "APAC"], True)
    assert learned(cells, a=["NA", "EU", "APAC"]) == (["NA", "EU", "APAC"], False)
    assert main(["learn", str(tmp_path / "d.csv"), "--states", "a=NA,EU,APAC"]) == 0
    assert '"NA"' in capsys.readouterr().out


def test_na_inside_another_word_says_nothing_of_the_file(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n" + "NA,CHINA\nred,PERU\nblue,PERU\n" * 30)
    with pytest.raises(sc.DataError, match="'NA' may be a missing value, or a state"):
        sc.learn(tmp_path / "d.csv")


def test_a_stray_cell_in_a_frame_is_named():
    for column in (["?", *AGES], ["?", *map(int, AGES)]):
        with pytest.raises(sc.DataError, match=r"'\?' stands among numbers"):
            sc.learn(pd.DataFrame({"a": column}))


def test_long_whole_numbers_stay_apart():
    (variable,), rows = read_without_model({"a": [2**53 + 1, 2**53] * 40}, None, None, {})
    assert (list(variable.states), rows.columns["a"][:2].tolist()) == ([2**53, 2**53 + 1], [1, 0])


def test_text_in_parquet_is_text(tmp_path):
    pd.DataFrame({"a": ["NA", "EU"] * 5, "v": ["3.1", "3.10"] * 5}, np.arange(10) ** 2).to_parquet(
        tmp_path / "d"
    )
    variables, _ = read_without_model(tmp_path / "d", None, None, {})
    assert [list(each.states) for each in variables] == [["EU", "NA"], ["3.1", "3.10"]]


def test_a_sample_is_learned_with_its_own_names(tmp_path):
    states = ["+1", "-x", "=y", "NA"]
    sc.Model.from_dict({"nodes": {"@a": {"states": states, "cpd": ["1/4"] * 4}}}).save(tmp_path / "m.toml")
    assert main(["sample", str(tmp_path / "m.toml"), "80", "--seed", "0", "-o", str(tmp_path / "d.csv")]) == 0
    assert list(sc.learn(tmp_path / "d.csv").model["@a"].states) == states
