import threading
from pathlib import Path

import symbcpd
from symbcpd.caching import cached_property


def test_a_cached_property_does_not_wait_for_another_instance():
    both_inside, found = threading.Barrier(2, timeout=10), []

    class Slow:
        @cached_property
        def value(self):
            return both_inside.wait()

    threads = [threading.Thread(target=lambda: found.append(Slow().value)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == [0, 1]


def test_no_module_uses_the_cached_property_that_locks():
    for path in Path(symbcpd.__file__).parent.rglob("*.py"):
        lines = path.read_text(encoding="utf-8").splitlines()
        assert not [line for line in lines if "from functools" in line and "cached_property" in line], path
