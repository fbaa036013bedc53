"""Keeps the remembered head in a Kubernetes Secret, since a pod's own disk goes with it."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable

import structlog
from kubernetes.client import ApiException, CoreV1Api
from urllib3.exceptions import HTTPError

from controller.cluster import SECONDS, open_cluster
from controller.errors import OperatorError
from controller.signing.checkpoints import open_checkpoint
from controller.signing.heads import RememberedHead
from controller.signing.keys import Root

KEY = "ledger-head"
RETRY_SECONDS = 1

log = structlog.get_logger()


class HeadSecret:
    def __init__(self, secret: str, head: RememberedHead, root: Callable[[], Root]) -> None:
        self._namespace, self._name = secret.split("/")
        self._head = head
        self._root = root
        self._api = CoreV1Api(open_cluster())
        self._changed = threading.Event()
        self._closed = False
        self._keeper = threading.Thread(target=self._keep_up, name="head", daemon=True)

    def fetch(self) -> str:
        """Take in what the Secret holds. Returns its version, unless it is up to date."""
        try:
            secret = self._api.read_namespaced_secret(self._name, self._namespace, _request_timeout=SECONDS)
        except (ApiException, HTTPError) as error:
            raise self._failure(error) from None
        theirs = None
        if note := b64decode((secret.data or {}).get(KEY, "")):
            self._head.advance(note, theirs := open_checkpoint(note, self._root()), self._root)
        ours = self._head.read(self._root)
        return (
            str(secret.metadata and secret.metadata.resource_version)
            if ours and ours.supersedes(theirs)
            else ""
        )

    def follow(self) -> None:
        """From now on, write each new head to it."""
        self._head.on_change = self._changed.set
        self._changed.set()
        self._keeper.start()

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        if self._keeper.is_alive():
            self._keeper.join(SECONDS)

    def _keep_up(self) -> None:
        while self._changed.wait():
            self._changed.clear()
            last = self._closed
            try:
                self._store()
            except OperatorError as error:
                log.warning("ledger head not stored", cause=str(error))
                threading.Event().wait(RETRY_SECONDS)
                self._changed.set()
            if last:
                return

    def _store(self) -> None:
        if version := self.fetch():
            data = {KEY: b64encode(self._head.note() or b"").decode()}
            change = {"metadata": {"resourceVersion": version}, "data": data}
            try:
                self._api.patch_namespaced_secret(
                    self._name, self._namespace, change, _request_timeout=SECONDS
                )
            except (ApiException, HTTPError) as error:
                if getattr(error, "status", None) != 409:  # another replica wrote first
                    raise self._failure(error) from None
                self._changed.set()

    def _failure(self, error: Exception) -> OperatorError:
        cause = getattr(error, "reason", None) or type(error).__name__
        return OperatorError(f"Cannot reach the Secret {self._namespace}/{self._name}: {cause}.")
