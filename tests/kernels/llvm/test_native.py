"""What surrounds native code: threads, interruption, forking, odd arrays and the schedule."""

import _thread
import multiprocessing
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from symbcpd.errors import LimitError
from symbcpd.kernels.ir.program import Draw, Let, Program, Scan, Tensor, t
from symbcpd.kernels.llvm import jit
from symbcpd.kernels.llvm.scheduling import Cost, batches, shares
from symbcpd.kernels.runners import prepare
from tests.kernels.programs import chain


@pytest.fixture(scope="module")
def bound():
    case = chain([1])
    return prepare(case.program).bind(case.parameters)


def test_results_do_not_depend_on_the_number_of_threads(bound):
    lengths = np.append(np.random.default_rng(0).integers(0, 400, 2000), 50_000)
    inputs = chain(lengths).inputs
    expected = bound(inputs, lengths, threads=1)
    for threads in (2, 5, None):
        results = bound(inputs, lengths, threads)
        assert all(np.array_equal(results[name], expected[name], equal_nan=True) for name in expected)


def test_arrays_of_any_stride_type_or_alignment(bound):
    inputs = chain([9]).inputs
    expected = bound(inputs)
    unaligned = np.frombuffer(b"\0" + inputs["y"].tobytes(), np.int64, offset=1)
    backwards = inputs["y"][::-1].copy()[::-1]
    for y in (
        unaligned,
        backwards,
        inputs["y"].astype(">i8"),
        inputs["y"].astype(np.int8),
        list(inputs["y"]),
    ):
        np.testing.assert_equal(bound({"y": y, "p": inputs["p"].astype(np.float32)}), expected)


@pytest.mark.parametrize("lengths", [[6], [1, 1, 1, 1, 1, 1]])
def test_an_index_far_out_of_range_reads_the_last_position(bound, lengths):
    start = np.ones((len(lengths), 3))
    wild = bound({"y": [-(2**63), 2**63 - 1, -1, 4, 2**32, 2**61], "p": start}, lengths)
    np.testing.assert_equal(wild, bound({"y": [3] * 6, "p": start}, lengths))


def test_no_sequences(bound):
    results = bound({"y": [], "p": np.empty((0, 3))}, [])
    assert (results["out"].shape, results["scale"].shape) == ((0, 3), (0,))


def test_a_result_too_large_for_memory_is_refused():
    out = Tensor("out", rows=True)
    with pytest.raises(LimitError, match="GiB"):
        prepare(Program(body=[Scan([Let(out[t], t)])], outputs=[out])).bind({})({}, [2**47])


@pytest.fixture
def interruptible():
    """A process started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_a_long_call(interruptible):
    total = Tensor("total")
    program = Program(body=[Let(total[()], 0), Scan([Let(total[()], total[()] + Draw(t))])], outputs=[total])
    run = prepare(program).bind({})
    run({}, [1])
    threads, start = set(threading.enumerate()), time.monotonic()
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        run({}, [10**11])  # minutes of work
    timer.join()
    assert time.monotonic() - start < 10
    assert set(threading.enumerate()) <= threads
    assert run({}, [1000])["total"] == pytest.approx(500, rel=0.1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_old_kernels_and_compiles_new_ones(bound):
    inputs, other = chain([9]).inputs, chain([9], states=2)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work():
        return bound(inputs), prepare(other.program).bind(other.parameters)(other.inputs)

    expected = work()
    child = context.Process(target=lambda: theirs.send(work()), daemon=True)
    child.start()
    assert ours.poll(30)
    np.testing.assert_equal(ours.recv(), expected)
    child.join()


@given(st.lists(st.integers(0, 10**6), max_size=40), st.sampled_from([1, 4, 8]), st.integers(1, 5))
def test_the_schedule_covers_each_sequence_longest_first(lengths, lanes, threads):
    lengths, seen = np.array(lengths, np.int64), []
    for batch in batches(lengths, lanes):
        assert len(batch.order) % batch.lanes == 0
        assert np.all(np.diff(lengths[batch.order]) <= 0)
        parts = shares(batch, lengths, Cost(10, 10), threads)
        assert len(parts) <= 4 * threads
        assert [group for part in parts for group in part] == list(range(len(batch.order) // batch.lanes))
        seen += dict.fromkeys(batch.order.tolist())
    assert sorted(seen) == list(range(len(lengths)))


def test_one_long_sequence_does_not_hold_up_a_group():
    alone, grouped = batches(np.array([10] * 7 + [10_000] + [10] * 9), 8)
    assert (alone.order.tolist(), len(grouped.order)) == ([7], 16)


def test_ctrl_c_does_not_wait_for_the_compiler(interruptible, monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def deaf_compiler(*_):
        _thread.interrupt_main()
        released.wait(20)
        finished.set()

    monkeypatch.setattr("symbcpd.kernels.llvm.jit._link", deaf_compiler)
    with pytest.raises(KeyboardInterrupt):
        jit.load("", jit.host())
    assert not finished.is_set()
    released.set()


def test_tiered_code_is_optimised_for_a_large_call_and_not_for_a_small_one(monkeypatch):
    levels, load = [], jit.load

    def recorded(source, processor, optimised=True):
        levels.append(optimised)
        return load(source, processor, optimised)

    monkeypatch.setattr(jit, "load", recorded)
    monkeypatch.setattr("symbcpd.kernels.llvm.native._PATIENCE_PER_LINE", 10_000)
    small, large = chain([5]), chain([500_000])
    run = prepare(small.program, tiered=True).bind(small.parameters)
    run(small.inputs)
    assert levels == [False]
    run(large.inputs)
    assert levels == [False, True]
