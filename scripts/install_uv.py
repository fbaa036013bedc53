"""Fetches the pinned uv into the given path with the standard library alone: a fresh Debian has no pip.

`--version` prints the pin instead, and `--index` the package index that the machine is set to use, if any.
"""

import configparser
import hashlib
import html
import io
import os
import platform
import re
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

VERSION = "0.13.15"
WHEELS = {
    ("Linux", "x86_64"): (
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28",
    ),
    ("Linux", "aarch64"): (
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "90cdd39dec3db716a6cfcc3b90747c380c47ec5b5996f3c68df472f58ec34e77",
    ),
    ("Darwin", "x86_64"): (
        "macosx_10_12_x86_64",
        "c3ca48aa0e7c8a9af3af6317f4e9c7be139df337a0bb3c6259512cc650f18680",
    ),
    ("Darwin", "arm64"): (
        "macosx_11_0_arm64",
        "ad07db18d9b73584fdd080232756121175c8444f09a1c2198c5652f5ff28a796",
    ),
}


def configured_index() -> str:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if index := os.environ.get(variable):
            return index
    pip = configparser.RawConfigParser()
    pip.read(["/etc/pip.conf", Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"])
    return pip.get("global", "index-url", fallback="")


def download(index: str, filename: str) -> bytes:
    # urllib does not understand user:password@ in a URL.
    parts = urlsplit(index)
    index = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username:
        passwords.add_password(
            None, urljoin(index, "/"), unquote(parts.username), unquote(parts.password or "")
        )
    opener = urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(passwords))
    try:
        with opener.open(f"{index.rstrip('/')}/uv/", timeout=60) as page:
            link = re.search(rf"""href=["']([^"'#]*{re.escape(filename)}[^"'#]*)""", page.read().decode())
        if not link:
            sys.exit(f"{index} does not list {filename}.")
        with opener.open(urljoin(page.url, html.unescape(link[1])), timeout=180) as wheel:
            return bytes(wheel.read())
    except OSError as error:
        sys.exit(f"Cannot fetch uv from {index}: {error}. To use a mirror, set PIP_INDEX_URL.")


def install(target: Path) -> None:
    machine = (platform.system(), platform.machine())
    if machine not in WHEELS:
        sys.exit(f"No uv is pinned for {' '.join(machine)}. Put uv {VERSION} at {target} yourself.")
    tag, digest = WHEELS[machine]
    filename = f"uv-{VERSION}-py3-none-{tag}.whl"
    wheel = download(configured_index() or "https://pypi.org/simple", filename)
    if hashlib.sha256(wheel).hexdigest() != digest:
        sys.exit(f"{filename} does not have its pinned SHA-256, so it was not installed.")
    target.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as draft:
        draft.write(zipfile.ZipFile(io.BytesIO(wheel)).read(f"uv-{VERSION}.data/scripts/uv"))
    Path(draft.name).chmod(0o755)
    Path(draft.name).replace(target)


if __name__ == "__main__":
    if sys.argv[1] == "--index":
        print(configured_index())
    elif sys.argv[1] == "--version":
        print(VERSION)
    else:
        install(Path(sys.argv[1]))
