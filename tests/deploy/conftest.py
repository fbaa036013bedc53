import os

import pytest

from tests.deploy.steps import BASE, ROOT, run


@pytest.fixture(scope="session")
def controller_image():
    build = ["docker", "build", "--quiet", "--network=host", f"--build-arg=BASE_IMAGE={BASE}", ROOT]
    digest = run(*build, env=os.environ | {"DOCKER_BUILDKIT": "0"}).strip()
    run("docker", "tag", digest, tag := f"hermetic:test-{digest[-12:]}")
    yield tag
    run("docker", "rmi", "--no-prune", tag)
