"""Keys and passwords in Kubernetes Secrets. The promotion key has its own, which workers do not mount."""

import json
import re
import secrets
import shutil
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kubernetes.client import ApiException, CoreV1Api, V1ObjectMeta, V1Secret
from urllib3.exceptions import HTTPError

from controller.cluster import SECONDS, open_cluster
from controller.errors import Invalid, OperatorError
from controller.home import write_private
from controller.signing.keys import PROMOTION_FILE, WORKER_FILES

VERSIONS = ".versions"
NAME = r"[a-z0-9][a-z0-9.-]{0,252}"

Files = Mapping[str, bytes]


class ClusterSecrets:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._api = CoreV1Api(open_cluster())

    def read(self, name: str) -> tuple[Files, str] | None:
        """Its files and its version."""
        with self._reaching(name, "read", unless=404):
            secret = self._api.read_namespaced_secret(name, self._namespace, _request_timeout=SECONDS)
            files = {key: b64decode(value) for key, value in (secret.data or {}).items()}
            return files, str(secret.metadata and secret.metadata.resource_version)
        return None

    def create(self, name: str, files: Files) -> None:
        secret = V1Secret(metadata=V1ObjectMeta(name=name), data=_encoded(files))
        with self._reaching(name, "create"):
            self._api.create_namespaced_secret(self._namespace, secret, _request_timeout=SECONDS)

    def change(self, name: str, files: Files, version: str, *, rehearse: bool = False) -> None:
        change = {"metadata": {"resourceVersion": version}, "data": _encoded(files)}
        with self._reaching(name, "change"):
            self._api.patch_namespaced_secret(
                name, self._namespace, change, dry_run="All" if rehearse else None, _request_timeout=SECONDS
            )

    def ensure_password(self, name: str) -> None:
        if not (found := self.read(name)):
            self.create(name, {"password": secrets.token_hex(24).encode()})
        elif not re.fullmatch(rb"[\w.~-]{16,512}", found[0].get("password", b"")):  # it goes into URLs
            raise OperatorError(
                f"The Secret {name} needs a `password` of 16 to 512 letters, digits, `_`, `.`, `~` or `-`."
            )

    @contextmanager
    def _reaching(self, name: str, verb: str, unless: int = 0) -> Iterator[None]:
        try:
            yield
        except (ApiException, HTTPError) as error:
            if getattr(error, "status", None) != unless:
                cause = getattr(error, "reason", None) or type(error).__name__
                raise OperatorError(f"Cannot {verb} the Secret {self._namespace}/{name}: {cause}.") from None


class KeySecrets:
    def __init__(self, names: str) -> None:
        if not (parts := re.fullmatch(f"({NAME})/({NAME}),({NAME})", names)) or parts[2] == parts[3]:
            raise Invalid("Name the two Secrets that hold the keys like NAMESPACE/KEYS,PROMOTION-KEY.")
        self._secrets = ClusterSecrets(parts[1])
        self._shared, self._promotion = parts[2], parts[3]
        # The root goes first: if the second write fails, the old promotion key is still listed.
        self._contents = {self._shared: WORKER_FILES, self._promotion: (PROMOTION_FILE,)}

    def ensure(self, create: Callable[[Path], None]) -> None:
        """Never replaces a key. The root is stored last, so a second try finishes what a first began."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if self._secrets.read(self._shared):
                self._fetch_all(folder)
            else:
                begun = self._secrets.read(self._promotion)
                if begun:
                    self._fetch(self._promotion, folder)
                create(folder)
                for name in (self._shared,) if begun else (self._promotion, self._shared):
                    self._secrets.create(name, self._files(name, folder))

    @contextmanager
    def checked_out(self, folder: Path) -> Iterator[Path]:
        """A copy to change. If it cannot be stored it stays, and the next use carries on from it."""
        if not (folder / VERSIONS).exists():
            versions = self._fetch_all(folder)
            for name, version in versions.items():
                self._secrets.change(name, self._files(name, folder), version, rehearse=True)
            write_private(folder / VERSIONS, json.dumps(versions).encode())
        try:
            yield folder
        finally:  # even after an error, the database may hold a signature by a new key
            self._store(folder)
            shutil.rmtree(folder)

    def _store(self, folder: Path) -> None:
        try:
            for name, version in json.loads((folder / VERSIONS).read_bytes()).items():
                files, stored = self._files(name, folder), self._secrets.read(name)
                if not (stored and files.items() <= stored[0].items()):
                    self._secrets.change(name, files, version)
        except OperatorError as error:
            raise OperatorError(
                f"{error} The changed keys are only in {folder}. Run `hermetic keys list` here to store them."
            ) from None

    def _fetch_all(self, folder: Path) -> dict[str, str]:
        return {name: self._fetch(name, folder) for name in self._contents}

    def _fetch(self, name: str, folder: Path) -> str:
        files, version = self._secrets.read(name) or ({}, "")
        for file in self._contents[name]:
            if file not in files:
                raise OperatorError(
                    f"The Secret {name} is missing or lacks {file}. Restore it from a backup."
                )
            write_private(folder / file, files[file])
        return version

    def _files(self, name: str, folder: Path) -> Files:
        return {file: (folder / file).read_bytes() for file in self._contents[name]}


def _encoded(files: Files) -> dict[str, str]:
    return {name: b64encode(content).decode() for name, content in files.items()}
