"""Every example in the README and the manual runs, in order, in an empty folder.

A `toml` block whose first line is a comment with a file name is saved under that name, as is a block whose
fence says `csv NAME`. In a `console` block, each line of output that is shown must appear in what is printed.
"""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest

from symbcpd.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md"))]
BLOCK = re.compile(r"^```(\w+) *(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_python(code, scope, name):
    if ">>> " not in code:
        exec(compile(code, name, "exec"), scope)
        return
    test = doctest.DocTestParser().get_doctest(code, scope, name, name, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    runner.run(test, out=failures.append, clear_globs=False)
    scope |= test.globs
    assert not failures, "".join(failures)


def run_console(session, capfd):
    for command, shown in re.findall(
        r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session.replace("\\\n", ""), re.MULTILINE
    ):
        program, *arguments = shlex.split(command, comments=True)
        assert program == "symbcpd", f"only symbcpd runs in a console block: {command}"
        capfd.readouterr()
        status = main(arguments)
        printed = " ".join("".join(capfd.readouterr()).split())
        assert status != 2 or shown.startswith("error:"), f"{command}: {printed}"
        for part in re.split(r"\n|\.\.\.|…", shown):
            assert " ".join(part.split()) in printed, command


NEEDS = {"fitting-elsewhere.md": ("numpyro", "torch")}
MARKED = [pytest.param(page, marks=[pytest.mark.slow] * (page.name in NEEDS)) for page in PAGES]


@pytest.mark.parametrize("page", MARKED, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capfd):
    for library in NEEDS.get(page.name, ()):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    scope = {}
    for language, name, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            run_python(body, scope, page.name)
        elif language == "console":
            run_console(body, capfd)
        elif name or (language == "toml" and (name := re.match(r"# (\S+\.toml)\n|", body)[1])):
            Path(name).write_text(body, encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_what_its_script_writes():
    script = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    written = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert written == script["page"](), "run `python docs/reference.py`"
