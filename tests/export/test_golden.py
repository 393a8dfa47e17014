"""A few small exports against committed copies, so that a change to a printer can be read in review.

`SYMBCPD_REFRESH_GOLDEN=1 pytest tests/export/test_golden.py` writes the copies anew.
"""

import os
import re
from pathlib import Path

import pytest

import symbcpd as sc

GOLDEN = Path(__file__).parent / "golden"
GAMMA = {
    "parameters": {"shape": 2},
    "nodes": {"X": {"input": True}, "Y": {"parents": ["X"], "cpd": "Gamma(shape, exp(X))"}},
}
SUBJECTS = {
    "umbrella": lambda: sc.load("umbrella").compile(["Umbrella"]),
    "gamma_cpd": lambda: sc.Model.from_dict(GAMMA)["Y"],
}


def rounded(text):
    """A self-test's data is sampled, so its last digits depend on the processor."""
    return re.sub(r"\d+\.\d{10,}", lambda number: f"{float(number[0]):.8g}", text)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("umbrella", "c"),
        ("umbrella", "numpy"),
        ("umbrella", "jax"),
        ("gamma_cpd", "c"),
        ("gamma_cpd", "numpy"),
    ],
)
def test_an_export_is_as_committed(name, target, tmp_path):
    for path in SUBJECTS[name]().export(target, tmp_path, name=name):
        copy, text = GOLDEN / f"{path.name}.txt", path.read_text(encoding="utf-8")
        if os.environ.get("SYMBCPD_REFRESH_GOLDEN"):
            copy.write_text(text, encoding="utf-8")
        assert rounded(text) == rounded(copy.read_text(encoding="utf-8")), (
            "if it is meant, set SYMBCPD_REFRESH_GOLDEN=1"
        )
