"""Reads settings from the file and the environment, and explains what is wrong with them."""

import codecs
import difflib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from controller.errors import OperatorError
from controller.home import find_home
from controller.settings.schema import Settings

PREFIX = "HERMETIC_"
NOT_SETTINGS = {"HERMETIC_HOME", "HERMETIC_URL", "HERMETIC_TOKEN"}
FALLBACKS = {"base_url": "OPENAI_BASE_URL", "api_key": "OPENAI_API_KEY"}
MAX_FILE_BYTES = 1 << 20


def load_settings(home: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    home = home or find_home()
    values = _read_file(home / "config.yaml")
    if "home" in values:
        raise OperatorError("config.yaml cannot move the home folder. Set HERMETIC_HOME instead.")
    for variable, text in sorted(environ.items()):
        if variable.startswith(PREFIX) and variable not in NOT_SETTINGS and text:
            _override(values, variable, text)
    if isinstance(model := values.setdefault("model", {}), dict):
        for key, variable in FALLBACKS.items():
            model[key] = model.get(key) or environ.get(variable) or None
    try:
        return Settings.model_validate({**values, "home": home})
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise OperatorError(f"Unknown setting {key!r}. Did you mean {_nearest(key)}?") from None
        raise OperatorError(f"The setting {key} is wrong: {problem['msg']}.") from None


def known_settings(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from known_settings(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _nearest(key: str) -> str:
    return difflib.get_close_matches(key, [name for name, _ in known_settings()], n=1, cutoff=0)[0]


def _override(values: dict[str, Any], variable: str, text: str) -> None:
    *sections, name = path = variable.removeprefix(PREFIX).lower().split("__")
    known = dict(known_settings())
    key = ".".join(path)
    if key not in known and not any(key.startswith(f"{other}.") for other in known):
        nearest = PREFIX + _nearest(key).upper().replace(".", "__")
        raise OperatorError(f"Unknown setting {variable}. Did you mean {nearest}?")
    for section in sections:
        if not isinstance(values.setdefault(section, {}), dict):
            raise OperatorError(f"{variable} needs {section} to be a section, but it is a single value.")
        values = values[section]
    structured = key in known and get_origin(known[key].annotation) in (dict, list, tuple)
    try:
        values[name] = json.loads(text) if structured else text
    except ValueError as error:
        raise OperatorError(f"{variable} must be JSON: {error}.") from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML readers otherwise settle by dropping the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise OperatorError(f"{path} is larger than 1 MiB.")
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        values = yaml.load(data.decode("utf-16" if wide else "utf-8-sig"), _Loader)
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise OperatorError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise OperatorError(f"{path}, line {line}: {error.problem}.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise OperatorError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise OperatorError(f"{path} must hold `key: value` lines.")
    # A section whose lines are all commented out reads as null.
    return {key: value for key, value in (values or {}).items() if value is not None}
