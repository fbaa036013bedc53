"""The installation's three keys, and the root that lists their public halves outside the database."""

import base64
import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict

from controller.errors import OperatorError
from controller.home import locked, write_private

Purpose = Literal["provenance", "log", "promotion"]
ALL_PURPOSES: tuple[Purpose, ...] = get_args(Purpose)


class PublicKey(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    purpose: Purpose
    ed25519: str
    """The 32 bytes of the key, in base64."""

    def load(self) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(base64.b64decode(self.ed25519))


class Root(BaseModel):
    """All that a verifier has to trust."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    installation: str
    keys: tuple[PublicKey, ...]

    @property
    def origin(self) -> str:
        return f"hermetic/{self.installation}"

    def trusted(self, purpose: Purpose) -> list[Ed25519PublicKey]:
        return [key.load() for key in self.keys if key.purpose == purpose]


@dataclass(frozen=True)
class Keyring:
    root: Root
    held: dict[Purpose, Ed25519PrivateKey]

    def private(self, purpose: Purpose) -> Ed25519PrivateKey:
        if purpose not in self.held:
            raise OperatorError(f"This process does not hold the {purpose} key.")
        return self.held[purpose]


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def create_keys(folder: Path) -> None:
    """Make the keys unless they exist. The root is written last, so a crash leaves nothing half made."""
    with locked(folder / "root.json"):
        if (folder / "root.json").exists():
            return
        public = []
        for purpose in ALL_PURPOSES:
            file = folder / f"{purpose}.pem"
            if not file.exists():
                pem = Ed25519PrivateKey.generate().private_bytes(
                    serialization.Encoding.PEM,
                    serialization.PrivateFormat.PKCS8,
                    serialization.NoEncryption(),
                )
                write_private(file, pem)
            raw = _read_key(file).public_key().public_bytes_raw()
            public.append(PublicKey(purpose=purpose, ed25519=base64.b64encode(raw).decode()))
        root = Root(installation=secrets.token_hex(6), keys=tuple(public))
        write_private(folder / "root.json", root.model_dump_json(indent=2).encode() + b"\n")


def load_keys(folder: Path, purposes: Iterable[Purpose]) -> Keyring:
    try:
        root = Root.model_validate_json((folder / "root.json").read_bytes())
        trusted = {purpose: root.trusted(purpose) for purpose in purposes}
    except (OSError, ValueError):
        raise OperatorError(
            f"{folder / 'root.json'} is missing or damaged. Restore the keys that belong to this database."
        ) from None
    held = {purpose: _read_key(folder / f"{purpose}.pem") for purpose in trusted}
    for purpose, key in held.items():
        if key.public_key() not in trusted[purpose]:
            raise OperatorError(f"The {purpose} key in {folder} is not the one that root.json lists.")
    return Keyring(root, held)


def _read_key(file: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(file.read_bytes(), password=None)
    except (OSError, ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise OperatorError(f"{file} is missing or is not an Ed25519 key. Restore it from a backup.")
    return key
