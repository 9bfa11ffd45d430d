"""How a long command ends when it is told to."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import contextlib, signal, time
from splade_os.cli.progress import interruptible

with interruptible():
    try:
        with contextlib.suppress({swallowed}):
            signal.raise_signal({number})
        time.sleep(20)
    finally:
        time.sleep(0.6)
        print("cleaned up")
"""


@pytest.mark.parametrize("swallowed", ["", "KeyboardInterrupt"])
def test_a_signal_ends_the_command_after_its_cleanup_even_if_the_interrupt_is_swallowed(swallowed):
    program = PROGRAM.format(swallowed=swallowed, number=int(signal.SIGTERM))
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout) == (128 + signal.SIGTERM, "cleaned up\n")
    assert "Traceback" not in ended.stderr
