"""The tables, files and commands that a model with plates takes, and what it refuses."""

import json
import pickle

import pandas as pd
import polars as pl
import pytest

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.report.diagrams import diagram

NAME = "students-and-courses"
GRADES = {"Student": ["ann", "ann", "bob"], "Course": [7, 8, 7], "Score": [1.0, 0.5, -0.25]}


def changed(part, **entries):
    layout = sc.load(NAME).to_dict()
    for name, entry in entries.items():
        layout[part][name] = layout[part].get(name, {}) | entry
    return sc.Model.from_dict(layout)


def test_all_forms_of_data_agree(tmp_path):
    school = sc.load(NAME)
    pd.DataFrame(GRADES).to_csv(tmp_path / "Grade.csv", index=False)
    pd.DataFrame({"Student": ["cy", "bob", "ann"]}).to_csv(tmp_path / "student.csv")
    apart = {"Course": {"Course": ["8", "7"]}, "Grade": pd.DataFrame(GRADES)}
    indexed = pd.DataFrame(GRADES).set_index(["Student", "Course"])
    ground = school.unroll(GRADES).query(
        [], {f"Score[{at}]": x for at, x in enumerate(GRADES["Score"])}, backend="numpy"
    )
    for data in (GRADES, pl.DataFrame(GRADES), indexed, apart, tmp_path / "Grade.csv", tmp_path):
        assert school.loglik(data) == pytest.approx(ground.loglik, abs=1e-12)
    found = school.query(evidence=tmp_path)
    assert (found["Ability"].members, found["Ability"].sd[0]) == (["cy", "bob", "ann"], 1)
    assert list(found.to_pandas().Student) == ["cy", "bob", "ann", "", ""]
    assert school.loglik(school.sample(apart, seed=1, backend="numpy")) < 10
    assert pickle.loads(pickle.dumps(school)) == school


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            {"Student": {"Student": ["ann"]}, "Grade": GRADES},
            r"table 'Grade'.*row 3.*no Student 'bob'.*add it to table 'Student'",
        ),
        (
            {"Student": {"Student": ["ann", "bob", "ann"]}, "Grade": GRADES},
            r"table 'Student': row 3.*repeats.*row 1.*Keep one",
        ),
        (GRADES | {"Ability": [1, 2, 3]}, r"row 2.*Student 'ann' has another Ability.*row 1"),
        (GRADES | {"Grade": [1, 2, 1]}, r"row 3.*Grade 1 has Student 'bob' here, but 'ann'"),
        (GRADES | {"Student": ["ann", None, "bob"]}, r"row 2.*names no Student"),
        (GRADES | {"Score": [1, "x", 2]}, r"column 'Score', row 2"),
        (GRADES | {"Score": [1, 2]}, "same number of rows"),
        ({"Student": ["ann"], "Score": [1]}, "plate 'Course' has no members"),
        ({"Student": ["ann"], "Course": [1], "Scroe": [1]}, "Scroe"),
        ({"Student": ["ann"], "Course": [1], "Rating": [1]}, "none of the columns 'Rating'"),
        ({"Grades": GRADES}, "Did you mean 'Grade'"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(sc.DataError, match=message):
        sc.load(NAME).loglik(data)


@pytest.mark.parametrize(
    ("part", "entries", "message"),
    [
        (
            "nodes",
            {"Ability": {"parents": ["Difficulty"], "cpd": "Normal(Difficulty, 1)"}},
            "no link leads to plate 'Course'",
        ),
        (
            "nodes",
            {"Ability": {"parents": ["Difficulty"], "cpd": "Normal(mean(Difficulty), 1)"}},
            "no link leads to plate 'Course'",
        ),
        ("nodes", {"Ability": {"parents": ["Score"], "cpd": "Normal(Score, 1)"}}, r"through mean\(Score\)"),
        ("nodes", {"Ability": {"parents": ["Score"], "cpd": "Normal(mean(Score), 1)"}}, "cycle .*Ability"),
        ("nodes", {"Ability": {"plate": "Studnet"}}, "Did you mean 'Student'"),
        ("plates", {"Student": {"links": ["Grade"]}}, "links form the cycle"),
        ("plates", {"Student": {"members": ["a", "a"]}}, "listed twice"),
    ],
)
def test_a_bad_model_is_named(part, entries, message):
    with pytest.raises(sc.ModelError, match=message):
        changed(part, **entries)


def test_classes_are_never_taken_for_a_ground_network(tmp_path):
    school = sc.load(NAME)
    for ask in (
        lambda: school.smooth(GRADES),
        lambda: sc.kl(school, school),
        lambda: sc.unify(school),
        lambda: school.mutual_information("Ability", "Score"),
        lambda: school.save(tmp_path / "school.bif"),
    ):
        with pytest.raises(sc.ModelError, match="a model with plates has no"):
            ask()


def test_the_commands(tmp_path, capsys):
    school, path = sc.load(NAME), str(tmp_path / "grades.csv")
    pd.DataFrame(GRADES).to_csv(path, index=False)

    def printed(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    assert float(printed("loglik", NAME, path)) == school.loglik(GRADES)
    lines = printed("query", NAME, "Ability", "--data", path).splitlines()
    assert (lines[0], lines[2][:4]) == ("Student,Ability.mean,Ability.sd", "bob,")
    assert json.loads(printed("query", NAME, "--data", path, "--json"))["Difficulty"]["members"] == ["7", "8"]
    drawn = printed("sample", NAME, "1", "--inputs", path, "--backend", "numpy").splitlines()
    assert (drawn[0], len(drawn)) == ("Student,Course,Ability,Difficulty,Score", 4)
    assert list(json.loads(printed("fit", NAME, path, "--json", "--fixed", "noise,average"))["values"]) == [
        "ability_sd",
        "difficulty_sd",
    ]


def test_a_class_is_proved_and_reported_once_in_plate_notation(tmp_path):
    school = sc.load(NAME)
    assert sc.prove(school).verdict == "proved"
    school.report().save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('class="plate"') == 3
    drawn = diagram(school.network)
    held = {
        frame.label: {
            box.name
            for box in drawn.boxes
            if frame.left < box.x < frame.right and frame.top < box.y < frame.bottom
        }
        for frame in drawn.frames
    }
    assert held == {"Student": {"Ability", "Score"}, "Course": {"Difficulty", "Score"}, "Grade": {"Score"}}


def test_labels_that_look_alike_get_a_warning():
    with pytest.warns(UserWarning, match="'ann' and 'Ann' are taken for two members"):
        sc.load(NAME).loglik(GRADES | {"Student": ["ann", "Ann", "bob"]})


def test_labels_say_nothing_of_the_decimal_mark(tmp_path):
    school, path = sc.load(NAME), tmp_path / "grades.csv"
    path.write_text("Grades;of;2024\nStudent;Course;Score\nann;1.10;1\nann;1.1;0,5\nbob;1.10;-0,25\n")
    assert school.loglik(path) == pytest.approx(school.loglik(GRADES))
    path.write_text("Student;Course;Score\nann;1.10;1,250\n")
    assert school.loglik(path) == school.loglik({"Student": [1], "Course": [1], "Score": [1.25]})
