import re
import subprocess
import sys
from pathlib import Path


def test_every_measure_runs_on_what_was_loaded_in_bulk(bubblewrap, postgres_cluster):
    """The benchmark itself fails if the ledger does not verify, or a search misses what it should find."""
    command = [sys.executable, "-m", "benchmarks.growth", "--scale", "0.001", "--samples", "1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    judged = re.findall(r"^\| (\w+) \| [\d.]+ \| at most 3 \|", result.stdout, re.MULTILINE)
    assert judged == ["step", "search", "start", "promotion"]
    searched = re.findall(r"^\| (\w+), the busiest user, a rare word", result.stdout, re.MULTILINE)
    assert searched == ["SQLite", "PostgreSQL"]
