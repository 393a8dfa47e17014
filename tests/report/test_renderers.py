"""Each format is read back by the program that its readers use."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

import symbcpd as sc

TITLE = r"<script>document.title='x'</script> $\input{/dev/null}$ [a](b) *&* 100% α 日本"
NAME, LABELS = r"a_b|<i>\x^{", ["</td><img src=x>", "=1+1 ~#$"]
MEASURE = """
const page = this.contentDocument, box = (selector) => page.querySelector(selector).getBoundingClientRect();
const [above, below] = [...page.querySelector('.formula mfrac').children].map(e => e.getBoundingClientRect());
document.body.textContent = [
    'fits', page.documentElement.scrollWidth <= 900,
    'typeset', above.bottom <= below.top,
    'drawn', box('.network rect').width > 20 && box('path.line').width > 200,
].join(' ')
"""


@pytest.fixture(scope="module")
def report():
    nodes = {
        NAME: {
            "states": LABELS,
            "parents": [f"{NAME}[t-1]"],
            "prior": [1, 0],
            "cpd": [[0.9, 0.1], [0.2, 0.8]],
        },
        "Y": {"parents": [NAME], "cpd": f"Normal(`$m%`[`{NAME}`], 1)"},
    }
    model = sc.Model.from_dict({"title": TITLE, "parameters": {"$m%": [0, 3]}, "nodes": nodes})
    return model.report(digits=8, data={"Y": [0.1, 2.5, None, 3.2]})


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


def assert_text_stayed_text(page):
    assert not {"script", "img", "link", "iframe", "em"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert {TITLE, *LABELS} <= set(page.text)


def test_markdown_keeps_text_as_text(report, tmp_path):
    report.save(tmp_path / "r.md")
    source = (tmp_path / "r.md").read_text(encoding="utf-8")
    assert_text_stayed_text(Page(MarkdownIt().use(dollarmath_plugin).enable("table").render(source)))


def test_the_page_stands_alone(report, tmp_path):
    report.save(tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert_text_stayed_text(page)
    # The network, two charts for each node, and the filtered and smoothed chain.
    assert page.tags.count("svg") == 7
    assert {"math", "details"} <= set(page.tags)


@pytest.mark.slow
def test_chromium_lays_the_page_out(report, tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    report.save(tmp_path / "r.html")
    # The page allows no script, so the measuring is done from a frame around it.
    (tmp_path / "frame.html").write_text(f'<iframe src="r.html" width="900" onload="{MEASURE}"></iframe>')
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    assert "fits true typeset true drawn true" in shown.stdout


@pytest.mark.slow
def test_pdflatex_compiles_the_article(report, tmp_path):
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")
    report.save(tmp_path / "r.tex")
    assert r"\input" not in (tmp_path / "r.tex").read_text(encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "r.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert done.returncode == 0, done.stdout[-2000:]


def test_control_characters_never_reach_the_terminal():
    model = sc.Model.from_dict(
        {"title": "a\x1b[2Jb", "nodes": {"X": {"states": ["\x07", "y"], "cpd": [1, 0]}}}
    )
    assert not {"\x1b", "\x07"} & set(str(model.report(digits=3)))
