"""The chart, installed in namespaces of its own beside a scripted model."""

import json
import secrets
from base64 import b64decode

from controller.client import Client
from tests.deploy.steps import MODEL, PATIENCE, POSTGRES, REDIS, ROOT, attempt, run, until

CONTROLLERS = "--selector=app.kubernetes.io/component in (api,worker)"
SMALL = {"resources": {"requests": {"cpu": "10m"}}}


class Release:
    def __init__(self, image, sandbox_image, folder):
        self.namespace = f"chart-{secrets.token_hex(3)}"
        self.sandboxes = f"{self.namespace}-sandboxes"
        self._image = image
        self._values = folder / "values.json"
        values = {
            "image": image,
            "api": SMALL,
            "worker": SMALL,
            "postgresql": SMALL | {"image": POSTGRES},
            "redis": SMALL | {"image": REDIS},
            "sandbox": {"image": sandbox_image},
            "config": {
                "model": {"name": "scripted", "base_url": "http://model:8000/v1"},
                "skills": {"creation_nudge_interval": 1},
                "worker": {"lease_seconds": 8},
                "sandbox": {"warm_pool": 0, "memory_mb": 256},
            },
        }
        self._values.write_text(json.dumps(values))

    def __enter__(self):
        run("kubectl", "create", "namespace", self.namespace)
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        container = {
            "name": "model",
            "image": self._image,
            "command": ["python", "-c", MODEL],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "containers": [container],
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        until(lambda: self.get("serviceaccounts"), "the namespace can hold pods")
        metadata = {"name": "model", "labels": {"app": "model"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.kubectl("create", "-f-", input=json.dumps(pod))
        self.kubectl("expose", "pod", "model", "--port=8000")
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "namespace", self.namespace, self.sandboxes, "--ignore-not-found", "--wait=0")

    def helm(self, *arguments):
        return run("helm", "--namespace", self.namespace, *arguments, f"--timeout={PATIENCE}s")

    def apply(self, *changes):
        options = [f"--set={change}" for change in changes]
        self.helm("upgrade", "--install", "hermetic", ROOT / "helm", "--wait", "-f", self._values, *options)
        self.await_old_pods()

    def await_old_pods(self):
        until(
            lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.get("pods")), "old pods go"
        )

    def kubectl(self, *arguments, how=run, **options):
        return how("kubectl", "--namespace", self.namespace, *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))["items"]

    def pods(self, component):
        return [p["metadata"]["name"] for p in self.get("pods", f"-lapp.kubernetes.io/component={component}")]

    def secrets(self):
        return {
            secret["metadata"]["name"]: {
                key: b64decode(value) for key, value in secret.get("data", {}).items()
            }
            for secret in self.get("secrets", "--field-selector=type=Opaque")
        }

    def address(self, service):
        return self.kubectl("get", "service", f"hermetic-{service}", "--output=jsonpath={.spec.clusterIP}")

    def login(self):
        """The tests' machine must have a route to Services: a port-forward would end with its pod."""
        return f"http://{self.address('api')}:8420", self.secrets()["hermetic-admin"]["password"].decode()

    def admin(self):
        return Client(*self.login())

    def in_sandboxes(self, *arguments):
        return attempt("kubectl", "--namespace", self.sandboxes, *arguments).stdout

    def sandbox_with(self, file):
        for pod in self.in_sandboxes("get", "pods", "-lhermetic.dev/role=sandbox", "--output=name").split():
            if self.in_sandboxes("exec", pod, "--", "ls", file):
                return pod
        return None

    def start_operator(self):
        self.kubectl("create", "job", "operator", "--from=cronjob/hermetic-operator")
        self.kubectl("wait", "--for=jsonpath={.status.ready}=1", "job/operator", f"--timeout={PATIENCE}s")

    def operator(self, *arguments, **options):
        return self.kubectl(
            "exec", "-i", "job/operator", "--", "hermetic", *arguments, **{"input": ""} | options
        )

    def describe(self):
        return "\n".join(
            [
                self.kubectl("get", "pods,events", how=attempt).stdout,
                self.in_sandboxes("get", "pods,pvc"),
                self.kubectl(
                    "logs", CONTROLLERS, "--all-containers", "--prefix", "--tail=40", how=attempt
                ).stdout,
            ]
        )
