"""The script's modules as the program's tree."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

import torch

from rankcast_dry.protocol import Json
from rankcast_dry.recording.journal import ModuleChange, journal

# Wrappers of DDP, FSDP, checkpointing, torch.compile and DeepSpeed, which users leave out of a module's name.
_WRAPPED = ("module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod")
_ROOT = 0
_MOST_DEPTH = 60


class Modules:
    def __init__(self) -> None:
        self.lines: list[Json] = [{"module": _ROOT, "name": ""}]
        self._known: weakref.WeakKeyDictionary[torch.nn.Module, int] = weakref.WeakKeyDictionary()
        self._children: dict[tuple[int, str], int] = {}

    def _declare(self, name: str, module: torch.nn.Module, parent: int) -> int:
        """Modules that a script makes anew in each step, such as a loss, share a number."""
        number = self._children.setdefault((parent, name), len(self.lines))
        if number == len(self.lines):
            self.lines.append({"module": number, "name": name, "type": type(module).__name__, "parent": parent})
        return number

    def _learn(self, module: torch.nn.Module, number: int, depth: int) -> None:
        self._known[module] = number
        for name, child in module._modules.items():
            if child is not None and child not in self._known:
                is_named = name not in _WRAPPED and depth < _MOST_DEPTH
                self._learn(child, self._declare(name, child, number) if is_named else number, depth + is_named)

    def enter(self, module: torch.nn.Module) -> None:
        if module not in self._known:
            is_model = not journal.running and any(module._modules)
            parent = journal.running[-1] if journal.running else _ROOT
            self._learn(module, _ROOT if is_model else self._declare(type(module).__name__, module, parent), 0)
        journal.running.append(self._known[module])
        journal.add(ModuleChange(journal.running[-1]))

    def leave(self) -> None:
        journal.running.pop()
        journal.add(ModuleChange(journal.running[-1] if journal.running else None))

    def parameters(self) -> Iterator[tuple[int, str, torch.nn.Parameter]]:
        for module, number in list(self._known.items()):
            yield from ((number, name, tensor) for name, tensor in module._parameters.items() if tensor is not None)
