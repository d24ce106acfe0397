"""Full and read-only disks. The trials are in support/small_disks.py."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.faults import LONG
from support.needs import missing

pytestmark = pytest.mark.real

UNSHARE = ["unshare", "--map-root-user", "--mount"]
TRIALS = {  # The numbers in the quick suite, and how many a soak has.
    ("full", "state"): ([1], 8),
    ("full", "temp"): ([2], 12),
    ("full", "cache"): ([2], 6),
    ("full_during_a_check", "temp"): ([0], 1),
    ("full_source", "disk"): ([2], 8),
    ("full_approval", "state"): ([], 4),
    ("read_only", "state"): ([1], 2),
    ("read_only", "cache"): ([], 2),
}


@pytest.mark.parametrize(
    "trial, folder, number",
    [(*key, n) for key, (quick, long) in TRIALS.items() for n in (range(long) if LONG else quick)],
)
def test_a_disk_that_takes_no_more_spoils_nothing(trial, folder, number):
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"]).returncode:
        missing("a user namespace with mounts")
    command = [*UNSHARE, sys.executable, "-B", "-m", "support.small_disks", trial, folder, str(number)]
    assert subprocess.run(command, cwd=Path(__file__).parents[1], timeout=1800).returncode == 0
