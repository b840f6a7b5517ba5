import os
import pty
import signal
import subprocess
import sys

import sleepecg


def test_what_was_labelled_is_kept_when_the_terminal_goes(tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "spikewright", "ecg", "classify", "-", "--fs", "360", "--out", "out"]
    with subprocess.Popen(command, stdin=-1, stdout=terminal, stderr=terminal, text=True, cwd=tmp_path) as process:
        os.close(terminal)
        print(*sleepecg.get_toy_ecg()[0][:3600], sep="\n", file=process.stdin, flush=True)
        shown = b""
        while shown.count(b" s  ") < 5:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGHUP)
        os.close(screen)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 129
    assert len((tmp_path / "out/stdin_beats.csv").read_text().splitlines()) > 5
