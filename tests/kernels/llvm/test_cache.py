import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from symbcpd.kernels.llvm import cache, jit
from symbcpd.kernels.llvm.cache import cached
from symbcpd.kernels.runners import prepare
from tests.kernels.programs import chain


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBCPD_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def unreachable(*_):
    raise AssertionError("this should have come from the cache")


def run_a_kernel():
    case = chain([5], states=2)
    return prepare(case.program).bind(case.parameters)(case.inputs)


def test_a_kernel_is_compiled_once_for_each_processor(folder, monkeypatch):
    expected = run_a_kernel()
    monkeypatch.setattr(jit, "compile_source", unreachable)
    np.testing.assert_equal(run_a_kernel(), expected)
    other = replace(jit.host(), name="another")
    monkeypatch.setattr(jit, "host", lambda: other)
    with pytest.raises(AssertionError, match="from the cache"):
        run_a_kernel()


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?", lambda _: bytes(99)]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    cached("key", lambda: b"code")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: b"fresh") == b"fresh"
    assert cached("key", unreachable) == b"fresh"


def test_an_entry_under_the_wrong_name_is_not_used(folder):
    cached("one", lambda: b"1")
    cached("two", lambda: b"2")
    first, second = folder.iterdir()
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert cached("one", lambda: b"fresh") == b"fresh"


def test_a_folder_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert cached("key", lambda: b"code") == b"code"

    def refuse(*_):
        raise PermissionError

    folder.unlink()
    monkeypatch.setattr(cache.os, "replace", refuse)
    assert cached("key", lambda: b"code") == b"code"
    assert list(folder.iterdir()) == []


def test_the_cache_does_not_grow_without_bound(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 6)
    for key in range(20):
        cached(str(key), lambda: b"code")
    assert 0 < len(list(folder.iterdir())) <= 6


def test_processes_that_race_never_see_part_of_an_entry(folder):
    script = """
from symbcpd.kernels.llvm import cache
cache._MOST_ENTRIES = 3
for key in [*"abcdef"] * 30:
    assert cache.cached(key, lambda: key.encode() * 100_000) == key.encode() * 100_000
"""
    children = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [child.wait(60) for child in children] == [0, 0, 0]
    assert {path.suffix for path in folder.iterdir()} <= {".kernel"}
