import gc
import io
import subprocess
import sys
import threading
import time

import pytest

import symbcpd as sc
from symbcpd import progress
from symbcpd.garbage import collection_paused


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def shows(self, text):
        deadline = time.monotonic() + 60
        while text not in self.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return text in self.getvalue()


@pytest.fixture
def use_as_stderr(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_FRAMES", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    return lambda stream: monkeypatch.setattr("sys.stderr", stream) or stream


def test_nested_tasks_each_have_a_line_and_give_the_terminal_back(use_as_stderr):
    terminal = use_as_stderr(Terminal())
    with progress.waiting("Thinking"):
        unfinished = progress.tracked("abc", "Counting", 3)
        assert [next(unfinished), next(unfinished)] == ["a", "b"]
        assert all(map(terminal.shows, ("Thinking", "Counting", "1/3")))
    assert sys.stderr is terminal
    shown = terminal.getvalue()
    time.sleep(0.05)
    assert terminal.getvalue() == shown


def test_a_file_and_a_worker_show_nothing(use_as_stderr):
    work = progress.waiting("Thinking")(lambda: time.sleep(0.05))
    file = use_as_stderr(io.StringIO())
    work()
    terminal = use_as_stderr(Terminal())
    (worker := threading.Thread(target=work)).start()
    worker.join()
    assert file.getvalue() == terminal.getvalue() == ""


@pytest.mark.parametrize("stream", [None, object()])
def test_standard_error_need_not_be_a_file(use_as_stderr, stream):
    use_as_stderr(stream)
    assert sc.load("umbrella").loglik({"Umbrella": ["yes"]}) < 0


def test_the_librarys_long_work_is_shown(monkeypatch, tmp_path):
    begun = set()
    monkeypatch.setattr(progress, "_is_watched", lambda: True)
    monkeypatch.setattr(progress._display, "add", lambda task: begun.add(task.description))
    model = sc.Model.from_dict({"nodes": {"Shown": {"states": 7, "cpd": [1 / 7] * 7}}})
    model.query()
    model.fit(model.sample(50, seed=0))
    model.compile(["Shown"]).export("numpy", tmp_path)
    assert begun >= {"Reading the model", "Inferring", "Compiling", "Fitting", "Sampling", "Exporting"}


@pytest.mark.parametrize("was_collecting", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(was_collecting):
    (gc.enable if was_collecting else gc.disable)()
    try:
        with pytest.raises(KeyError), collection_paused(), collection_paused():
            raise KeyError(gc.isenabled())
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_small_script_imports_only_what_it_needs():
    script = """
import sys, symbcpd as sc
model = sc.load("umbrella")
model.smooth({"Umbrella": ["yes", "no"]}), model.unroll(2).query()
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {
        "scipy.special",
        "scipy.linalg",
        "pyarrow",
        "pandas",
        "rich",
        "symbcpd.proof",
        "symbcpd.learning",
    }
    assert "symbcpd.inference" in loaded.split()
    assert heavy.isdisjoint(loaded.split())
