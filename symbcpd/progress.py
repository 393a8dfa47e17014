"""Progress of the main thread's long work, shown on a terminal and nowhere else.

Tasks nest, and each that has taken more than a moment has a line on standard error. A thread draws them, so
starting and ending a task costs next to nothing.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 0.7
_SECONDS_BETWEEN_FRAMES = 0.1


@dataclass(eq=False)
class Task:
    description: str
    total: int | None
    done: int = 0
    start: float = field(default_factory=time.monotonic)


class _Display:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may close a `tracked` at any moment
        self._tasks: list[Task] = []
        self._is_drawing = False
        self._live: Any = None

    def add(self, task: Task) -> None:
        with self._lock:
            self._tasks.append(task)
            if not self._is_drawing:
                self._is_drawing = True
                threading.Thread(target=self._keep_drawing, daemon=True).start()

    def remove(self, task: Task) -> None:
        """End it, and any task within it that an exception left unfinished."""
        if task in self._tasks:
            with self._lock:
                del self._tasks[self._tasks.index(task) :]
                if self._live and not self._tasks:
                    live, self._live = self._live, None
                    live.stop()

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_FRAMES)
            with self._lock:
                if not self._tasks:
                    self._is_drawing = False
                    return
                if time.monotonic() - self._tasks[0].start >= _QUIET_SECONDS:
                    self._draw()

    def _draw(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        table, now = Table.grid(padding=(0, 1)), time.monotonic()
        long = [task for task in self._tasks if now - task.start >= _QUIET_SECONDS]
        for task in {task.description: task for task in long}.values():
            count = f"{task.done}/{task.total}" if task.total else str(task.done or "")
            bar = ProgressBar(task.total, task.done, width=30)
            table.add_row(task.description, bar, f"{now - task.start:.0f} s", count)
        if not self._live:
            console = Console(stderr=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(table, refresh=True)


_display = _Display()
if hasattr(os, "register_at_fork"):  # a child has neither the thread nor its parent's tasks
    os.register_at_fork(after_in_child=lambda: _Display.__init__(_display))


@contextmanager
def waiting(description: str, total: int | None = None) -> Iterator[Task]:
    """Show how long the work has taken, and how many of `total` steps are `done`. Also a decorator."""
    task = Task(description, total)
    try:
        if _is_watched():
            _display.add(task)
        yield task
    finally:
        _display.remove(task)


def tracked(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """`items`, counted as the steps of a task."""
    with waiting(description, total) as task:
        for item in items:
            yield item
            task.done += 1


@lru_cache(maxsize=1)
def _was_terminal(stream: Any) -> bool:
    """Asking the system each time would be a quarter of a short question's cost."""
    return stream.isatty()


def _is_watched() -> bool:
    """Workers, whether threads or processes, leave the terminal to whoever waits for them."""
    try:
        if not (_was_terminal(sys.stderr) and sys.stderr.isatty()):
            return False
    except (AttributeError, OSError, TypeError, ValueError):  # it is closed, or is no file
        return False
    processes = sys.modules.get("multiprocessing")
    is_worker = processes and processes.parent_process()
    return not is_worker and threading.current_thread() is threading.main_thread()
