import json
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from symbcpd.cli.main import main

SAMPLES = Path(__file__).parent / "samples"
SUFFIXES = ["bif", "xml", "net", "xdsl", "uai"]
YES = [[Fraction(n, 10) for n in row] for row in ([1, 2, 3], [6, 7, 9])]


def sample(suffix):
    return (SAMPLES / f"zones.{suffix}").read_text()


def entries(model, name):
    return model.network.nodes[name].cpd.entries


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")

    def load(suffix, content):
        path = folder / f"network.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sc.load(path)

    return load


def changed(suffix, old, new):
    assert old in sample(suffix)
    return sample(suffix).replace(old, new)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_gives_the_same_tables_and_survives_saving(suffix, tmp_path):
    model = sc.load(SAMPLES / f"zones.{suffix}")
    y, zone, age = ("1", "0", "2") if suffix == "uai" else ("Y", "Zone", "Age")
    for name in ("copy.toml", "copy.bif"):
        with warnings.catch_warnings(action="ignore", category=sc.ModelWarning):
            model.save(tmp_path / name)
        for each in (model, sc.load(tmp_path / name)):
            assert each[y].parents == (zone, age)
            assert each[age].states == ((0, 1, 2) if suffix == "uai" else ("young", "mid", "old"))
            assert entries(each, y)[..., 1].tolist() == YES
            assert entries(each, zone).tolist() == [Fraction(3, 4), Fraction(1, 4)]
    assert sc.load(tmp_path / "copy.toml") == model


@pytest.mark.parametrize("suffix", ["bif", "net", "uai"])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_text_as_editors_save_it(suffix, encoding, end, load):
    text = sample(suffix).replace("young", "jüng")
    assert load(suffix.upper(), text.replace("\n", end).encode(encoding)) == load(suffix, text)


def test_xml_may_be_named_bif(load):
    assert load("bif", sample("xml")) == load("bifxml", sample("xml"))


JAVABAYES = """
This variable network comes with prose, which the format allows.
network "Zones" { //3 variables }
}
probability ( "Y" "Zone" "Age" ) { /* the child changes slowest; */
    %s
}
variable  "Y" { //2 values
    type discrete[2] {  "no"  "yes" };
    property url = http://localhost/y ;
}
variable Zone { type discrete[2] { lo hi }; } variable Age
{ type discrete[3] { young mid old }; }
probability(Zone){default .75 .25;}
probability(Age){table 5e-1 0.3 // and then;
    0.2;}
"""


@pytest.mark.parametrize(
    "table",
    [
        "table 0.9 0.8 0.7 0.4 0.3 0.1 0.1 0.2 0.3 0.6 0.7 0.9;",
        '("hi" "old") .1 .9; table 0.9 0.8 0.7 0.4 0.3 1 0.1 0.2 0.3 0.6 0.7 0;',
        "(lo young) .9 .1; default .8 .2; (lo,old) .7 .3; (hi young) .4 .6; (hi mid) .3 .7; (hi old) .1 .9;",
    ],
)
def test_bif_tables_defaults_and_rows(table, load):
    assert entries(load("bif", JAVABAYES % table), "Y")[..., 1].tolist() == YES


@pytest.mark.parametrize("labels", [("[0_1.5]", "(1.5_3]"), ("very low", "very high"), ("<5", "a/b+")])
def test_bif_states_that_tools_leave_unquoted(labels, load):
    model = load("bif", sample("bif").replace("lo,", f"{labels[0]},").replace("hi", labels[1]))
    assert model["Zone"].states == labels
    assert entries(model, "Y")[..., 1].tolist() == YES


def test_hugin_subtypes_defaults_and_classes(load):
    model = load(
        "net",
        """class Kinds { inputs = (); node_size = (80 40);
        node N { states = ("" ""); subtype = number; state_values = (2 0.5); }
        node I { states = ("" ""); subtype = interval; state_values = (-infinity 0 10); }
        node B { subtype = boolean; states = ("" ""); }
        potential (N) { data = (1 2); model_nodes = (); model_data = (); }
        potential (I | N) { } potential (B) { data = 1 3; } }""",
    )
    assert [model[name].states for name in model] == [
        (2, 0.5),
        ("-infinity - 0", "0 - 10"),
        ("false", "true"),
    ]
    assert entries(model, "N").tolist() == [Fraction(1, 3), Fraction(2, 3)]
    assert set(entries(model, "I").flat) == {Fraction(1, 2)}


def test_hugin_gaussians_take_variances(load):
    model = load(
        "net",
        """net {} node S { states = ("a" "b"); } continuous node E {} continuous node pi {}
        potential (S) { data = (1 1); } potential (pi) { data = normal (-1, 4); }
        potential (E | S pi) { data = ( normal ( -0.5 * pi + -2, 0.25 ) % S=a
                                        normal ( 3 - pi, 9 ) ); }""",
    )
    found = model.loglik({"S": ["a", "b"], "pi": [2.0, 1.0], "E": [-2.5, 5.0]})
    scores, sds = np.array([1.5, 1, 1, 1]), np.array([2, 2, 0.5, 3])
    assert found == pytest.approx(2 * np.log(0.5) - (scores**2 / 2 + np.log(sds * np.sqrt(2 * np.pi))).sum())


def test_genie_deterministic_nodes(load):
    node = """<deterministic id="D"><state id="u"/><state id="v"/><parents>Age Zone</parents>
        <resultingstates>u v u u v v</resultingstates></deterministic></nodes>"""
    model = load("xdsl", changed("xdsl", "</nodes>", node))
    assert entries(model, "D")[..., 1].tolist() == [[0, 1], [0, 0], [1, 1]]
    assert model.to_dict()["nodes"]["Y"]["description"] == "Outcome"


@pytest.mark.parametrize("suffix", ["bif", "xml", "xdsl", "uai"])
def test_a_small_miss_is_rescaled_with_a_note_that_saving_keeps(suffix, load, tmp_path):
    with pytest.warns(sc.ModelWarning, match="summed to 0.991 and was rescaled"):
        model = load(suffix, changed(suffix, "0.75", "0.741"))
    model.save(tmp_path / "copy.toml")
    with pytest.warns(sc.ModelWarning, match="0.991"):
        again = sc.load(tmp_path / "copy.toml")
    assert again.network.notes == model.network.notes != {}
    assert entries(again, "0" if suffix == "uai" else "Zone")[0] == Fraction(741, 991)
    with pytest.raises(sc.ModelError, match=r"sum to 0\.989"):
        load(suffix, changed(suffix, "0.75", "0.739"))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("bif", "(hi, mid) 0.3, 0.7;", "", r"line 14: node 'Y': the row \(hi, mid\) is missing"),
        ("bif", "(hi, mid)", "(lo, mid)", "line 18: node 'Y': an earlier entry"),
        ("bif", "(hi, mid)", "(mid, hi)", "line 18: node 'Y': 'Zone' has no state 'mid'"),
        ("bif", "0.3, 0.7;", "0.3, 0.7", "line 18: .*semicolon"),
        ("bif", "0.75, 0.25", "0,75, 0,25", "has 4 numbers, but needs 2"),
        ("bif", "0.75", "NaN", "'NaN' is not a number"),
        ("bif", "0.75, 0.25", "1.25, -0.25", "a probability is -0.25"),
        ("bif", "[ 3 ]", "[ 4 ]", "announces 4 states, but lists 3"),
        ("bif", "discrete [ 3 ]", "continuous", "'continuous' is not supported"),
        ("bif", "Zone, Age )", "Zone, Aeg )", "'Aeg' is not declared. Did you mean 'Age'"),
        ("bif", "probability ( Zone )", "probabilty ( Zone )", "node 'Zone': it has no table"),
        ("bif", "( Zone ) {\n  table", "( Zone | Y ) {\n  default", "cycle"),
        ("xml", 'TYPE="nature"', 'TYPE="utility"', "line 9: node 'Y': a node of type 'utility'"),
        ("xml", "DEFINITION", "PROBABILITY", "<PROBABILITY>"),
        ("xml", "</BIF>", "", "not valid XML"),
        ("xml", "UTF-8", "no-such", "encoding"),
        ("xml", "]>", '<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>', "entity 'a' is not supported"),
        ("xml", "]>", '<!ENTITY a SYSTEM "zones.bif">]>', "entity 'a' is not supported"),
        ("net", "discrete node", "decision", "node 'Zone': a node of type 'decision'"),
        ("net", "discrete node Zone", "instance Zone : Sub ()", "'instance'"),
        ("net", "data = ( 3 1 );", "model_data = (Distribution (3, 1));", "model_data"),
        ("net", "( 3 1 )", "( 0 0 )", "node 'Zone': its weights are all 0"),
        ("net", "(Zone | )", "(Zone Age)", "joint potential"),
        ("net", "discrete node", "continuous node", "continuous parent"),
        ("xdsl", "cpt", "noisymax", "node 'Zone': a node of type 'noisymax'"),
        ("xdsl", "</nodes>", "</nodes><dynamic numslices='3'/>", "temporal plate"),
        ("xdsl", "GeNIe 4.1", "aGrUM 9.0.0", "pyAgrum wrote this file"),
        ("uai", "BAYES", "MARKOV", "'MARKOV' is not supported"),
        ("uai", "1 2\n1 0", "1 2\n1 1", "two tables"),
        ("uai", "0.75 0.25", "0.75 0.25 2", "follows the last table"),
        ("uai", "2 2 3", "2 2 999999999", "limit"),
    ],
)
def test_what_is_refused_is_named(suffix, old, new, message, load):
    with pytest.raises(sc.Error, match=rf"network\.{suffix}: .*{message}"):
        load(suffix, changed(suffix, old, new))


def test_a_default_row_cannot_fill_memory(load):
    names = [f"p{at}" for at in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}\n" for name in names)
    with pytest.raises(sc.LimitError):
        load("bif", f"{text}probability ({' '.join(names)}) {{ default 1, 0; }}")


@pytest.mark.filterwarnings("ignore::symbcpd.ModelWarning")
@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_file_loads_or_gives_our_error(suffix, load, data):
    text = sample(suffix)
    start = data.draw(st.integers(0, len(text)))
    stop = data.draw(st.integers(start, start + 12) | st.just(len(text)))
    try:
        model = load(
            suffix, text[:start] + data.draw(st.text('{}()[];,|"%/*<>&\\ \n0-.ex', max_size=3)) + text[stop:]
        )
    except sc.Error as error:
        assert f"network.{suffix}: " in str(error)
    else:
        assert all((entries(model, name).sum(axis=-1) == np.array(1)).all() for name in model)


AWKWARD = {
    "title": 'A "title" // {',
    "parameters": {"p": 0.2},
    "nodes": {
        "heart rate": {"states": ["<5", "_5", "table"], "cpd": ["p", "1/3", "2/3 - p"]},
        "heart_rate": {"states": [True, False], "cpd": [1e-20, 1]},
        "7": {
            "states": [2, 0.5],
            "parents": ["heart_rate", "heart rate"],
            "cpd": "Softmax([0, `heart rate` == '_5'])",
        },
    },
}


def test_pyagrum_reads_what_we_write_and_we_get_our_names_back(tmp_path):
    gum = pytest.importorskip("pyagrum")
    model = sc.Model.from_dict(AWKWARD)
    with pytest.warns(sc.ModelWarning, match="other tools will see"):
        model.save(tmp_path / "m.bif")
    theirs, ours = gum.loadBN(str(tmp_path / "m.bif")), sc.load(tmp_path / "m.bif")
    assert [(name, ours[name].states, ours[name].parents) for name in ours] == [
        (name, model[name].states, model[name].parents) for name in model
    ]
    first = (0.5 * 2 / 3) + (1 / 3) / (1 + np.e)
    assert gum.getPosterior(theirs, target=2).tolist() == pytest.approx([first, 1 - first], abs=1e-7)


@pytest.mark.filterwarnings("ignore::symbcpd.ModelWarning")
@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "xdsl", "uai"])
def test_what_pyagrum_writes_is_read_right_or_refused(suffix, tmp_path):
    gum = pytest.importorskip("pyagrum")
    path = str(tmp_path / f"theirs.{suffix}")
    sc.load(SAMPLES / "zones.bif").save(tmp_path / "ours.bif")
    gum.saveBN(gum.loadBN(str(tmp_path / "ours.bif")), path)
    try:
        model = sc.load(path)
    except sc.ModelError as error:
        assert suffix in ("uai", "xdsl") and "pyAgrum wrote this file" in str(error)
    else:
        table = entries(model, "Y")[..., 1].astype(float)
        assert np.allclose(table if model["Y"].parents[0] == "Zone" else table.T, np.array(YES, dtype=float))


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (sc.load("umbrella"), "m.bif", "unroll"),
        (sc.load("eight-cases"), "m.bif", "only finite nodes"),
        (sc.Model.from_dict(AWKWARD).with_parameters(p=None), "m.bif", "with_parameters"),
        (sc.load("umbrella"), "m.net", "cannot be written"),
    ],
)
def test_what_cannot_be_written_leaves_no_file(model, name, message, tmp_path):
    with pytest.raises(sc.ModelError, match=message):
        model.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_convert(tmp_path, capsys):
    assert main(["convert", str(SAMPLES / "zones.net"), str(tmp_path / "z.toml")]) == 0
    assert entries(sc.load(tmp_path / "z.toml"), "Y")[..., 1].tolist() == YES
    assert main(["convert", "umbrella", "--unroll", "1", "-o", str(tmp_path / "u.toml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nodes"] == ["Rain[-1]", "Rain[0]", "Umbrella[0]"]


def test_a_row_of_zeros_for_states_never_seen_is_uniform(tmp_path):
    (path := tmp_path / "counts.bif").write_text(
        "variable A { type discrete [2] { a, b }; } variable B { type discrete [3] { x, y, z }; }"
        "probability (A) { table 0.4, 0.6; } probability (B | A) { (a) 0.5, 0.5, 0; (b) 0, 0, 0; }"
    )
    with pytest.warns(sc.ModelWarning, match=r"node 'B': row \[A='b'\] is all zeros"):
        model = sc.load(path)
    assert model.query("B")["B"].probabilities == pytest.approx([0.4, 0.4, 0.2])
