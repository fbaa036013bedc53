import re
import subprocess
import sys
from pathlib import Path


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.growth", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def judged(*measures):
    result = benchmark(*measures, "--scale", "0.001", "--samples", "1")
    assert result.returncode == 0, result.stderr
    return re.findall(r"^\| (\w+) \| [\d.]+ \| at most 3 \|", result.stdout, re.MULTILINE), result.stdout


def test_the_service_runs_on_what_was_loaded_in_bulk(bubblewrap):
    names, output = judged("step", "start", "promotion")
    assert names == ["step", "start", "promotion"]
    assert "Ledgers of 10 and 100 records" in output


def test_both_databases_find_the_messages_that_were_loaded(postgres_cluster):
    names, output = judged("search")
    assert names == ["search"]
    assert {*re.findall(r"^\| (\w+), the busiest user", output, re.MULTILINE)} == {"SQLite", "PostgreSQL"}


def test_an_unknown_measure_is_named():
    result = benchmark("speed")
    assert (result.returncode, "no measure 'speed'" in result.stderr) == (2, True)
