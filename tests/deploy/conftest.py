import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from controller.sandboxes.engine import open_engine
from controller.sandboxes.image import build_image
from tests.deploy.steps import BASE, ROOT, run


class Images(NamedTuple):
    controller: str
    sandbox: str


@pytest.fixture(scope="session")
def images():
    with ThreadPoolExecutor() as pool:
        sandbox = pool.submit(build_image, open_engine(), BASE, print)
        build = ["docker", "build", "--quiet", "--network=host", f"--build-arg=BASE_IMAGE={BASE}", ROOT]
        digest = run(*build, env=os.environ | {"DOCKER_BUILDKIT": "0"}).strip()
        run("docker", "tag", digest, tag := f"hermetic:test-{digest[-12:]}")
        yield Images(tag, sandbox.result())
    run("docker", "rmi", "--no-prune", tag)
