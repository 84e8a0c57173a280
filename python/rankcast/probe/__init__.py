"""Records a few steady steps of a real training run, for `rankcast validate --measured FILE`.

    rankcast.probe.attach(trainer)    # a transformers Trainer, before train()
    rankcast.probe.attach(engine)     # a DeepSpeed engine

The probe issues no collective, never raises into the training, and takes itself off once its file is written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rankcast._keys import Path, ScenarioKeys
from rankcast.probe._file import require_replaceable
from rankcast.probe._recorder import Recorder, Settings, guarded
from rankcast.probe._scenario import engine_keys, trainer_keys

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Callback", "attach"]
DEFAULT_FILE = "rankcast-run.json"


class Callback:
    """The probe as a callback of a transformers Trainer; see `attach` for the arguments."""

    def __init__(self, path: Path = DEFAULT_FILE, *, warmup: int = 3, steps: int = 5, **keys: Unpack[ScenarioKeys]):
        self._settings = Settings(path, warmup, steps, dict(keys))
        self._recorder: Recorder | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        with guarded():
            keys = trainer_keys(args, parts.get("optimizer"))
            self._recorder = Recorder(parts["model"], keys, self._settings)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if self._recorder:
            self._recorder.end_step()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if self._recorder:
            self._recorder.finish()
        self._recorder = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The Trainer's other events. Inheriting them would import transformers along with rankcast."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None


def _attach_to_engine(engine: Any, settings: Settings) -> None:
    recorder = Recorder(engine.module, engine_keys(engine), settings)
    method = "train_batch" if hasattr(engine, "num_stages") else "step"  # a pipeline engine refuses step()
    original, was_wrapped = getattr(engine, method), method in vars(engine)

    def step(*args: Any, **kwargs: Any) -> Any:
        before = engine.global_steps
        result = original(*args, **kwargs)
        if engine.global_steps != before:
            recorder.end_step()
        return result

    def restore() -> None:
        if vars(engine).get(method) is not step:
            return  # something has wrapped this wrapper, which now only passes calls on
        delattr(engine, method)
        if was_wrapped:
            setattr(engine, method, original)

    setattr(engine, method, step)
    recorder.on_detach(restore)


def attach(
    target: Any, path: Path = DEFAULT_FILE, *, warmup: int = 3, steps: int = 5, **keys: Unpack[ScenarioKeys]
) -> None:
    """Measures `steps` optimizer steps of a Trainer or a DeepSpeed engine, after `warmup` more.

    Call it on every rank; rank 0 writes `path`. Scenario keys correct what the probe reads from the objects, or add
    what it cannot see. Attaching again replaces the earlier probe.
    """
    with guarded():
        require_replaceable(path)
        if hasattr(target, "add_callback"):
            target.remove_callback(Callback)
            target.add_callback(Callback(path, warmup=warmup, steps=steps, **keys))
        elif hasattr(target, "global_steps"):
            _attach_to_engine(target, Settings(path, warmup, steps, dict(keys)))
        else:
            raise TypeError(f"a {type(target).__name__} is neither a Trainer nor a DeepSpeed engine")
