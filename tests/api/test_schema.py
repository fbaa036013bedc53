"""Schemathesis sends what the OpenAPI document allows, and what it does not."""

from contextlib import suppress
from unittest import SkipTest

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core.result import Ok

from controller.demo.scripted import call
from tests.support.team import create_skill, sh

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=6,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("mode", [GenerationMode.POSITIVE, GenerationMode.NEGATIVE])
def test_no_request_causes_an_internal_error(any_team, mode):
    team, admin = any_team, any_team.admin
    team.user("own")
    team.promote(admin, "own")
    chat = admin.session()
    chat.do(
        sh("echo > file"), create_skill("other"), call("memory", action="add", target="memory", content="A.")
    )
    real = {"session_id": chat.id, "name": "own", "proposal_id": admin.share("other")["id"]}
    real["entry_id"] = admin.items("/memory")[0]["id"]
    schema = schemathesis.openapi.from_dict(admin.get(f"{team.url}/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations() if isinstance(result, Ok)]
    assert len(operations) > 100
    statuses = set()

    def send(case, known):
        if known and case.path_parameters:
            case.path_parameters |= {key: real[key] for key in case.path_parameters.keys() & real.keys()}
        response = case.call(base_url=team.url, headers=dict(admin.headers), proxies={"all": ""})
        assert response.status_code != 500, case.as_curl_command()
        statuses.add(response.status_code)

    # What destroys comes last, so that the rest have something to work on.
    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        with suppress(Unsatisfiable, SkipTest):
            SEEDED(given(operation.as_strategy(generation_mode=mode), st.booleans())(send))()
    assert {200, 404, 422} <= statuses
