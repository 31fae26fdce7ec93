import subprocess
import sys

SCRIPT = """
import signal, time
from kernvet.process.interrupts import interruptible

class Freed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

try:
    with interruptible():
        Freed()
        time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_signal_that_arrives_inside_a_finalizer_is_not_lost():
    ran = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("interrupted\n", "")
