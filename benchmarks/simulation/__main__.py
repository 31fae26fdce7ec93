import os
import subprocess
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from simulation import card

with card() as simulated:
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | simulated.environment).returncode)
