"""Claims from formula tables, which were written and committed before the prover was tried on them."""

import json
from pathlib import Path
from unittest import mock

import pytest

import symbcpd as sc

CLAIMS = json.loads((Path(__file__).parents[1] / "cases" / "table_claims.json").read_text())["claims"]
UNDECIDED = {
    "kl_cauchy_cauchy",
    "laplace_of_bessel_j",
    "linearised_sine",
    "low_rank_log_det",
    "owen_t_at_one",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CLAIMS, ids=lambda case: case["name"])
def test_none_is_wrong_and_those_decided_stay_decided(case):
    is_open = case["name"] in UNDECIDED
    with mock.patch("symbcpd.proof.prover.repairs", return_value=[]):  # slow, and no part of a verdict
        verdict = sc.prove(case["claim"], case["assume"], seconds=2 if is_open else 60).verdict
    assert verdict == case["expect"] or (is_open and verdict == "undecided")
