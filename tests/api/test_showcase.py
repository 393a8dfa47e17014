"""The plots of the shipped examples."""

import re
import runpy
from pathlib import Path

import pytest

import symbcpd as sc
from symbcpd.cli.main import main

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


@pytest.mark.slow
def test_the_three_sensors_meet_a_blip_and_a_dead_meter():
    blip, dead = ([line.get_ydata() for line in panel.lines[1:]] for panel in sc.plot_example("battery").axes)
    plain, tolerant, persistent = blip
    assert plain.min() < 0.1 and tolerant.min() > 4.3 and persistent.min() > 4.3
    plain, tolerant, persistent = dead
    assert plain[-1] < 0.1 and tolerant[-1] < 0.1 and persistent.min() > 4.3


@pytest.mark.slow
def test_the_manual_has_the_figures_that_its_script_draws(tmp_path):
    """Their words, since the shapes depend on Matplotlib's version."""

    def words(folder):
        return {
            path.name: set(re.findall(r">([A-Za-z][^<]*)</text>", path.read_text("utf-8")))
            for path in folder.glob("*.svg")
        }

    runpy.run_path(str(FIGURES / "draw.py"))["draw"](tmp_path)
    assert words(tmp_path) == words(FIGURES), "run `python docs/figures/draw.py`"
    assert "may fail for good" in words(tmp_path)["battery.svg"]


def test_an_example_without_a_plot_is_refused(tmp_path, capfd):
    assert main(["examples", "umbrella", "--plot", str(tmp_path / "umbrella.png")]) == 2
    assert "battery, manoeuvre, volatility" in capfd.readouterr().err
