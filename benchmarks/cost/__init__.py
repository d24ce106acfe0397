"""What Verilane costs, beside the plain way of doing the same work."""

import sys
from pathlib import Path

# The agents that stand in for real ones, and the means to run a real one offline, are the tests'.
sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
