from scripts.cli_reference import PAGE, render


def test_the_reference_matches_the_commands():
    stale = "docs/cli.md is stale. Run .venv/bin/python scripts/cli_reference.py."
    assert PAGE.read_text(encoding="utf-8") == render(), stale
