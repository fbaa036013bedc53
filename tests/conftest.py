pytest_plugins = ["tests.support.sandboxes", "tests.support.skips", "tests.support.stores"]
