"""Files that releases wrote. They are never written anew: every later version must open them whole."""

import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc

FOLDER = Path(__file__).parent / "released"


@pytest.mark.parametrize(
    "name", ["cancelling", "enclosed", "gamma", "gaussian", "pieces", "refuted", "series"]
)
def test_a_certificate_still_verifies(name):
    stated = json.loads((FOLDER / f"{name}.json").read_bytes())
    proof = sc.load_proof(FOLDER / f"{name}.json")
    assert (proof.claim, proof.verdict) == (
        stated["claim"],
        "refuted" if name in ("cancelling", "refuted") else "proved",
    )


def test_a_model_file_still_means_the_same():
    model = sc.load(FOLDER / "model.toml")
    assert model.title == "Every kind of entry"
    assert (model.parameters["gain"], model.parameters["spare"]) == (Fraction(1, 3), None)
    data = {"Drive": [0, 0.5], "Level": [1, 2], "Alarm bell": [True, False], "Count": [1, 3]}
    data |= {"Wait": [1, 2], "Pair": [[0, 0], [1, 1]]}
    counts = np.array(data["Count"])
    wild = (stats.poisson.pmf(counts, 1) + stats.binom.pmf(counts, 9, 0.5)) / 2
    first, second = np.transpose([stats.poisson.pmf(counts, 2) * [0.1, 0.9], wild * [2 / 3, 1 / 3]])
    second *= stats.norm.pdf(2, np.array([-2, 2]) + 1 / 3 + 0.5, 1.5)
    modes = (first * [4 / 7, 3 / 7]) @ [[0.7, 0.3], [0.4, 0.6]] @ second
    pairs = stats.multivariate_normal([0, 1], [[2, 1], [1, 2]]).logpdf(data["Pair"]).sum()
    assert model.loglik(data) == pytest.approx(math.log(modes * 2) - 3 + pairs, rel=1e-13)
