import os
import subprocess
import sys
from pathlib import Path

from kernvet.process.forks import ENVIRONMENT


def test_calls_in_a_process_that_has_the_device(card):
    command = [sys.executable, "-m", "pytest", "-n0", "-q", Path(__file__).with_name("calls.py")]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT | card.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
