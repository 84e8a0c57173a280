"""From Python arguments to the core's requests."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rankcast._errors import InputError
from rankcast._keys import Document, PlanKeys, ScenarioKeys

Json = dict[str, Any]


def plain(value: Any, key: str) -> Any:
    """`value` in JSON's types. Paths, numpy's numbers and transformers' configs are among those that it takes."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 2**63 else str(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(name): plain(item, f"{key}.{name}" if key else name) for name, item in value.items()}
    for method in ("to_dict", "tolist"):
        if callable(convert := getattr(value, method, None)):
            return plain(convert(), key)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [plain(item, key) for item in value]
    raise InputError(
        f"{key}: a {type(value).__name__} cannot be part of a scenario. Give text, a number or a dict", key
    )


def scenario_request(scenario: Document | None, keys: Mapping[str, Any]) -> Json:
    """Keys override the scenario, be it a file or a dict. A key that is None is left out."""
    given = {name: value for name, value in keys.items() if value is not None}
    if scenario is None or isinstance(scenario, Mapping):
        return {"file": "", "keys": plain({**(scenario or {}), **given}, "")}
    return {"file": os.fspath(scenario), "keys": plain(given, "")}


def plan_request(scenario: Document | None, keys: Mapping[str, Any]) -> Json:
    request = scenario_request(scenario, keys)
    given = request["keys"]
    names = set(PlanKeys.__annotations__) - set(ScenarioKeys.__annotations__)
    if isinstance(given.get("gpus"), list):
        names.add("gpus")
    return request | {"options": {name: given.pop(name) for name in names & set(given)}}


def compare_request(scenarios: Sequence[Document], vary: Mapping[str, Iterable[Any]], keys: Mapping[str, Any]) -> Json:
    def listed(key: str, values: Any) -> str:
        items = values if isinstance(values, list) else [values]
        return f"{key}=" + ",".join(item if isinstance(item, str) else json.dumps(item) for item in items)

    return {
        "scenarios": [scenario_request(scenario, keys) for scenario in scenarios or [{}]],
        "vary": [listed(key, values) for key, values in plain(vary, "").items()],
    }


def call(function: Callable[[str], str], request: Json) -> Json:
    return dict(json.loads(function(json.dumps(request))))
