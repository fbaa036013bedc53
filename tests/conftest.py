import os

import pytest

pytest_plugins = [
    "tests.support.browser",
    "tests.support.cli",
    "tests.support.cluster",
    "tests.support.sandboxes",
    "tests.support.skips",
    "tests.support.stores",
    "tests.support.team",
    "tests.support.processes",
]


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    """No test may see the settings, the model or the home of whoever runs it."""
    for variable in list(os.environ):
        if variable.startswith(("HERMETIC_", "OPENAI_")) and variable != "HERMETIC_SANDBOX__BASE_IMAGE":
            monkeypatch.delenv(variable)
    monkeypatch.setenv("HERMETIC_HOME", str(tmp_path / "home"))
