import os
import subprocess
import sys
from pathlib import Path

from kernvet.process.forks import ENVIRONMENT


def test_calls_are_judged_on_a_device_that_is_not_the_host():
    script = Path(__file__).with_name("second_device") / "calls.py"
    done = subprocess.run([sys.executable, script], env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
