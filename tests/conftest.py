import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis mixes in constants from whichever of our modules are loaded, so its examples would change with
# every edit and with the order of the tests.
providers.is_local_module_file = lambda _: False

# Tests leave the user's cache of compiled kernels alone.
os.environ.setdefault("SYMBCPD_CACHE", "")


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def public_data():
    """The folder of other people's data sets, which the project does not ship."""
    folder = os.environ.get("SYMBCPD_TEST_DATA")
    if not folder:
        pytest.skip("SYMBCPD_TEST_DATA does not name the folder of public data sets")
    return Path(folder)
