import os
import runpy
import subprocess
import sys
from pathlib import Path

with runpy.run_path(str(Path(__file__).with_name("__init__.py")))["card"]() as simulated:
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | simulated.environment).returncode)
