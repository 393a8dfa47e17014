"""Ctrl-C in the middle of the real command."""

import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

pty = pytest.importorskip("pty")


@pytest.mark.slow
def test_an_interrupted_fit_shows_progress_and_leaves_the_earlier_model_whole(tmp_path):
    rows = np.random.default_rng(0).choice(["yes", "no"], 3000)
    (data := tmp_path / "rain.csv").write_text("\n".join(["Umbrella", *rows]))
    (saved := tmp_path / "fitted.toml").write_text(earlier := 'format = 1\ntitle = "An earlier fit"\n')
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "symbcpd", "fit", "umbrella", data, "--restarts", "2000", "-o", saved]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            shown = b""
            while b"Trying starts" not in shown:
                assert select.select([screen], [], [], 120)[0], shown
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
            while select.select([screen], [], [], 0)[0]:
                shown += os.read(screen, 4096)
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert b"Traceback" not in shown
    assert saved.read_text() == earlier
    assert sorted(tmp_path.iterdir()) == [saved, data]
