"""A time limit that interrupts Python code on any thread, SymPy's included."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_RETRY_SECONDS = 0.5


class OutOfTime(BaseException):
    """Not an Exception, or a library's `except Exception` would swallow it."""


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """`work()`, or `OutOfTime` raised inside it by a watchdog thread."""
    worker, lock, finished = ctypes.c_ulong(threading.get_ident()), threading.Lock(), threading.Event()

    def watch() -> None:
        wait = min(seconds, threading.TIMEOUT_MAX)
        while not finished.wait(wait):
            with lock:
                if not finished.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(worker, ctypes.py_object(OutOfTime))
            wait = _RETRY_SECONDS

    def stop() -> None:
        with lock:
            finished.set()  # a call, so an exception that is under route arrives here at the latest

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            return work()
        finally:
            stop()
    except OutOfTime:
        stop()  # it may have struck within the first call
        raise
