import html

import numpy as np
import pandas as pd
import pytest

import symbcpd as sc
from symbcpd.cli.main import main

UMBRELLA = sc.load("umbrella")
DAYS = pd.date_range("2024-03-01", periods=2, name="day")
SEEN = pd.DataFrame({"Umbrella": ["yes", "yes"]}, index=DAYS)


@pytest.mark.parametrize("data", [SEEN, dict(SEEN), SEEN["Umbrella"]], ids=["frame", "mapping", "series"])
def test_frames_keep_the_datas_index(data):
    expected = pd.DataFrame({"Rain=yes": [9 / 11, 621 / 703], "Rain=no": [2 / 11, 82 / 703]}, index=DAYS)
    pd.testing.assert_frame_equal(UMBRELLA.filter(data).to_pandas(), expected)
    assert UMBRELLA.viterbi(data).to_pandas().to_dict() == {"Rain": dict.fromkeys(DAYS, "yes")}


def test_interleaved_sequences_keep_their_rows():
    data = pd.DataFrame({"sequence": ["a", "b", "a"], "Umbrella": ["yes"] * 3}, index=[7, 5, 3])
    frame = UMBRELLA.filter(data).to_pandas()
    assert (list(frame.index), list(frame["sequence"])) == ([7, 5, 3], ["a", "b", "a"])
    np.testing.assert_allclose(frame["Rain=yes"], [9 / 11, 9 / 11, 621 / 703])


def test_rows_that_are_not_the_datas_are_counted():
    assert list(UMBRELLA.predict(SEEN, steps=2).to_pandas()["step"]) == [1, 2]
    assert list(UMBRELLA.pairwise(SEEN).to_pandas().columns) == [
        "Rain=yes>yes",
        "Rain=yes>no",
        "Rain=no>yes",
        "Rain=no>no",
    ]
    assert UMBRELLA.sample_paths(SEEN, 3, seed=0).to_pandas().shape == (2, 3)


def test_a_plot_draws_the_results_numbers(tmp_path):
    (axes,) = UMBRELLA.filter(SEEN.tz_localize("UTC")).plot(tmp_path / "rain.png").axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [9 / 11, 621 / 703])
    assert axes.get_xticklabels()[0].get_text() == "2024-03-01"
    assert (tmp_path / "rain.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_of_very_many_nodes_says_that_it_shows_the_first():
    coins = sc.Model.from_dict({"nodes": {f"X{at}": {"states": 2, "cpd": [0.5, 0.5]} for at in range(25)}})
    with pytest.warns(UserWarning, match="first 24 nodes"):
        assert len(coins.query().plot().axes) == 24


def test_a_fit_is_a_frame_and_a_plot():
    model = sc.Model.from_dict({"parameters": {"m": 0}, "nodes": {"X": {"cpd": "Normal(m, 1)"}}})
    fit = model.fit({"X": [1.0, 2.0, 3.0, 6.0]})
    expected = pd.DataFrame({"value": [3.0], "stderr": [0.5]}, index=["m"])
    pd.testing.assert_frame_equal(fit.to_pandas(), expected, rtol=1e-4)
    assert fit.plot().axes[0].lines[0].get_ydata()[-1] == pytest.approx(-7 - 2 * np.log(2 * np.pi))


def test_a_ucpds_plot_passes_through_its_cpd():
    points, curve = sc.unify(sc.load("paper-1"), "X").plot().axes[0].lines
    assert points.get_xydata().tolist() == [[1, 0.3], [3, 0.7]]
    assert np.interp([1, 2, 3], *curve.get_data()) == pytest.approx([0.3, 0, 0.7], abs=1e-6)


def test_the_command_line_plots(tmp_path, capfd):
    (tmp_path / "days.csv").write_text("Umbrella\nyes\nno\n")
    command = ["viterbi", "umbrella", str(tmp_path / "days.csv"), "--plot"]
    assert main([*command, str(tmp_path / "path.svg")]) == 0
    assert "<svg" in (tmp_path / "path.svg").read_text()
    assert main([*command, str(tmp_path / "path.doc")]) == 2


def test_objects_display_themselves_in_a_notebook():
    assert "Rain[t-1]" in html.unescape(UMBRELLA._repr_html_())
    assert r"\sqrt{2 \pi}" in sc.unify(UMBRELLA, "Umbrella", scale="mass")._repr_markdown_()
    assert "| 0.818182 | 0.181818 |" in UMBRELLA.filter(SEEN)._repr_markdown_()
    assert r"\frac{9}{11}" in UMBRELLA.filter(SEEN, exact=True)._repr_markdown_()


def test_printed_results_show_their_numbers():
    assert "0.883357" in str(UMBRELLA.filter(SEEN))
    assert "0.697013" in str(UMBRELLA.gradient(SEEN))
    assert "0.818182" in str(UMBRELLA.unroll(1).query("Rain[0]", {"Umbrella[0]": ["yes", "no"]}))
