"""Each page in derivations/ is what its script writes today."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "derivations"
SCRIPTS = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "page.py"})


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_page_is_up_to_date(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    page = runpy.run_path(str(script))["page"]
    assert page.text == page.path.read_text(encoding="utf-8"), f"run `python derivations/{script.name}`"
    assert f"({page.path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")
