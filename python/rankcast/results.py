"""What the functions return. Each keeps the command's whole JSON as `document`, and goes into pandas.DataFrame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from rankcast import _core
from rankcast._keys import Path
from rankcast._request import Json, call, plain

T = TypeVar("T")
GIB = 2**30


def _scalars(document: Mapping[str, Any], prefix: str = "") -> Json:
    return {prefix + key: value for key, value in document.items() if not isinstance(value, dict | list)}


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


class _Field(Generic[T]):
    """A member of the document, as a typed attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, owner: type) -> T:
        value: T = self if result is None else result.document[self._name]  # type: ignore[assignment]
        return value


class _Rows(Sequence[T]):
    def __init__(self, document: Json, rows: Sequence[T]) -> None:
        self.document = document
        self._rows = rows

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)


class Prediction(Mapping[str, Any]):
    """One simulated job. As a mapping it is a flat row of the figures and the scenario's keys."""

    fits = _Field[bool | None]()  # None where the verdict is unknown
    verdict = _Field[Literal["fits", "marginal", "does_not_fit", "unknown"]]()
    failure = _Field[Json | None]()
    step_time_s = _Field[float]()
    step_time_range_s = _Field[list[float]]()
    tokens_per_s_per_gpu = _Field[float]()
    mfu = _Field[float]()
    peak_allocated_bytes = _Field[int]()
    peak_reserved_bytes = _Field[int]()
    peak_device_bytes = _Field[int]()
    peak_host_bytes = _Field[int]()
    peak = _Field[Json]()
    time = _Field[dict[str, float]]()
    phases = _Field[dict[str, dict[str, int]]]()
    ranks = _Field[list[Json]]()
    scenario = _Field[Json]()
    assumptions = _Field[list[str]]()
    warnings = _Field[list[str]]()

    def __init__(self, document: Json, request: Json | None = None) -> None:
        self.document = document
        self._request = request or {"file": "", "keys": {}}
        self._row = _scalars(document) | _scalars(self.time) | _scalars(self.scenario)
        self._row |= _scalars(self.scenario.get("moe") or {}, "moe.") | _scalars(document.get("cost") or {})
        for key in ("format", "failure", "advice", "model", "machine", "deepspeed"):
            self._row.pop(key, None)

    def save(self, folder: Path) -> list[str]:
        """Writes the scenario and what launches it, as `rankcast plan --save` does, and returns the files' names."""
        request = self._request | {"scenario": self.scenario, "folder": plain(folder, "folder")}
        return list(call(_core.save, request)["files"])

    def __getitem__(self, key: str) -> Any:
        return self._row[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)

    def __repr__(self) -> str:
        job = f"{self['model_name']} on {self['gpus']} GPUs of {self['machine_name']}"
        lines = [f"{self.verdict.replace('_', ' ').capitalize()}: {job}"]
        if failure := self.failure:
            lines.append(
                f"  rank {failure['rank']} fails in {failure['phase']} ({failure['tier']}): tried to allocate "
                f"{failure['requested_bytes'] / GIB:.2f} GiB for {failure['tensor']}"
            )
        lines += [
            f"  memory  {self.peak_device_bytes / GIB:.1f} of {self['capacity_device_bytes'] / GIB:.1f} GiB a GPU, "
            f"{self.peak_host_bytes / GIB:.1f} GiB of host RAM a node",
            f"  step    {self.step_time_s:.3g} s, {self.tokens_per_s_per_gpu:,.0f} tokens/s a GPU, MFU {self.mfu:.1%}",
            *(f"  warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines)


def _predictions_table(predictions: Sequence[Prediction], label: str) -> str:
    rows = [
        (
            one[label],
            str(one["gpus"]),
            one.verdict.replace("_", " "),
            f"{one.peak_allocated_bytes / GIB:.1f}",
            f"{one.step_time_s:.3g}",
            f"{one.mfu:.1%}",
        )
        for one in predictions
    ]
    return _table([("", "GPUs", "verdict", "allocated GiB", "step s", "MFU"), *rows])


class Plans(_Rows[Prediction]):
    """A sequence of predictions, best first."""

    considered = _Field[int]()
    simulated = _Field[int]()
    suggestions = _Field[list[Json]]()
    advice = _Field[Json | None]()
    assumptions = _Field[list[str]]()

    def __init__(self, document: Json, request: Json | None = None) -> None:
        super().__init__(document, [Prediction(plan, request) for plan in document["plans"]])
        self.nearest_miss = Prediction(document["nearest_miss"], request) if document["nearest_miss"] else None

    def __repr__(self) -> str:
        return _predictions_table(self, "summary") if self else f"No plan fits. The nearest miss:\n{self.nearest_miss}"


class Comparison(_Rows[Prediction]):
    """A sequence of predictions, each with a `label`."""

    differences = _Field[list[Json]]()
    refused = _Field[list[dict[str, str]]]()

    def __init__(self, document: Json) -> None:
        super().__init__(document, [Prediction(scenario) for scenario in document["scenarios"]])

    def __repr__(self) -> str:
        refusals = (f"{one['label']}: {one['reason']}" for one in self.refused)
        return "\n".join([_predictions_table(self, "label"), *refusals])


class Inspection(_Rows[Json]):
    """A sequence of modules, parents before children."""

    parameters = _Field[int]()
    active_parameters = _Field[int]()
    forward_macs = _Field[float]()
    backward_macs = _Field[float]()
    warnings = _Field[list[str]]()

    def __init__(self, document: Json) -> None:
        super().__init__(document, document["modules"])

    def __repr__(self) -> str:
        rows = [
            (
                module["name"] or self.document["model_name"],
                f"{module['parameters']:,}",
                f"{module['forward_macs']:.3g}",
            )
            for module in self
            if module["depth"] <= 2
        ]
        return _table([("module", "parameters", "forward MACs"), *rows])
