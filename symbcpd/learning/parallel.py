"""Where work runs: here, on an executor, or on a Dask cluster."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from symbcpd.errors import Error


class Workers:
    """Runs calls on an executor, or in this thread if that is None. Dask workers can keep objects."""

    def __init__(self, executor: Any) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise Error(
                f"`executor` is {executor!r:.60}. Give a concurrent.futures.Executor, or a Dask Client."
            )
        # Dask's Executor hides its client, and only the client's futures can stand for remote objects.
        self._executor = getattr(executor, "_client", executor)
        self.is_serial, self.is_remote = executor is None, hasattr(self._executor, "scheduler_info")

    def place(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """`make(*arguments)`; on Dask a future of it, which the cluster recomputes if its worker is lost."""
        # A partial hides the arguments from Dask, which would rebuild any tuple among them.
        return self._submit(partial(make, *arguments)) if self.is_remote else make(*arguments)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterable[Any]:
        """`function(*call)` for each call, in order. An argument may be a result of `place`."""
        if self.is_serial:
            return (function(*arguments) for arguments in calls)
        futures = [self._submit(function, *arguments) for arguments in calls]
        return (future.result() for future in futures)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(function, *arguments, **({"pure": False} if self.is_remote else {}))
