"""Keeping Python's cycle collector out of work that makes many objects and keeps them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For imports and derivations, where collecting would take a sixth of the time and free next to nothing.

    It is not for work on data, since a cycle may hold a large array. The caller's setting is restored.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """As `collection_paused`. What was made then joins the oldest generation without being searched twice."""
    with collection_paused():
        yield
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
