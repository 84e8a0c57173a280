"""Predicts the memory and step time of a training job before it runs.

Each function takes a scenario (a file or a dict), its keys as arguments, or both; arguments override the scenario.
Bad input raises InputError. Calls release the interpreter lock, so threads run them side by side.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rankcast import _core, probe
from rankcast._errors import InputError
from rankcast._keys import Document, PlanKeys, ScenarioKeys
from rankcast._request import call, compare_request, plan_request, scenario_request
from rankcast.results import Comparison, Inspection, Plans, Prediction

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Comparison",
    "InputError",
    "Inspection",
    "Plans",
    "Prediction",
    "ScenarioKeys",
    "compare",
    "inspect",
    "plan",
    "probe",
    "simulate",
]
__version__ = _core.version


def simulate(scenario: Document | None = None, /, **keys: Unpack[ScenarioKeys]) -> Prediction:
    """Does the job fit, how fast is it, and why? One that does not fit still gets all its figures."""
    request = scenario_request(scenario, keys)
    return Prediction(call(_core.simulate, request), request)


def plan(scenario: Document | None = None, /, **keys: Unpack[PlanKeys]) -> Plans:
    """The best configurations, best first, and none if nothing fits. Keys that are given are fixed."""
    request = plan_request(scenario, keys)
    return Plans(call(_core.plan, request), request)


def compare(
    *scenarios: Document, vary: Mapping[str, Iterable[Any]] | None = None, **keys: Unpack[ScenarioKeys]
) -> Comparison:
    """Scenarios side by side, each over the values in `vary`, such as {"zero_stage": [1, 2, 3]}. Keys apply to all."""
    return Comparison(call(_core.compare, compare_request(scenarios, vary or {}, keys)))


def inspect(scenario: Document | None = None, /, **keys: Unpack[ScenarioKeys]) -> Inspection:
    """Parameters, MACs, FLOPs and, given a machine, latency by module, for one micro-batch of the whole model."""
    return Inspection(call(_core.inspect, scenario_request(scenario, keys)))
