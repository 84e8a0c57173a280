"""Hooks into PyTorch: its functions, modules, autograd, optimizers and CUDA graphs."""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import time
from typing import Any

import torch
from torch._C._autograd import _enable_record_function
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode

from rankcast_dry import job
from rankcast_dry.null_gpu import collectives
from rankcast_dry.null_gpu.runtime import log
from rankcast_dry.null_gpu.tensors import local
from rankcast_dry.null_gpu.values import provide_values
from rankcast_dry.recording.journal import Call, EmptyCache, RecordStream, journal
from rankcast_dry.recording.steps import Steps
from rankcast_dry.recording.summary import finish
from rankcast_dry.sources import main_frame, source_of

_PROGRESS_S = 0.5
_NARROW, _RECORD_STREAM = torch.Tensor.narrow, torch.Tensor.record_stream

steps = Steps(finish)


def _never_compiled(function: Any, nor_callees: bool = True) -> Any:
    """Between the graphs of torch.compile, Dynamo would take it for the script's own code."""
    callees = _FrameAction.SKIP if nor_callees else _FrameAction.DEFAULT
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, callees))
    return function


@_never_compiled
def _after_call(function: Any, args: Any, kwargs: dict[str, Any], result: Any, start: int) -> None:
    name = getattr(function, "__name__", "").partition(".")[0]
    if name == "record_stream":
        with torch._C.DisableTorchFunction():
            stream = (*args, *kwargs.values())[1]
            handle = torch.cuda.Stream(stream_id=stream.stream_id, device_index=stream.device_index, device_type=1)
            journal.add(RecordStream(local(args[0]).untyped_storage().data_ptr(), handle.cuda_stream))
    elif log.size > start and name != "backward":
        journal.calls.append(Call(start, log.size, name, source_of(sys._getframe(1))))
        if name == "embedding" and journal.section == "forward" and torch.is_grad_enabled():
            steps.tokens[args[1].shape[0]] += args[0].numel()
        provide_values(function, name, args, kwargs, result)


@_never_compiled
def _narrow(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """DeepSpeed calls it for each rank and parameter, which would be most of the profiler's events."""
    journal.host_task("tensor_visit")
    _enable_record_function(tensor.requires_grad)
    try:
        return _NARROW(tensor, *args, **kwargs)
    finally:
        _enable_record_function(True)


class _Calls(TorchFunctionMode):
    """Unlike a dispatch mode, a function mode does not change the paths that autograd takes."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if function is _NARROW and journal.tracing:
            return _narrow(*args, **kwargs)
        start = log.size
        result = function(*args, **kwargs)
        if log.size > start or function is _RECORD_STREAM:
            _after_call(function, args, kwargs, result, start)
        return result


class _Engine(torch._C._ImperativeEngine):
    """Megatron calls the engine itself, without torch.autograd.backward."""

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        if torch._guards.TracingContext.try_get():
            return super().run_backward(*args, **kwargs)
        start = log.size
        steps.before_backward()
        try:
            if any(isinstance(mode, _Calls) for mode in torch.overrides._get_current_function_mode_stack()):
                return super().run_backward(*args, **kwargs)
            with _Calls():  # a mode is off inside the call that it handles
                return super().run_backward(*args, **kwargs)
        finally:
            steps.after_backward()
            if not steps.backward_depth:
                journal.calls.append(Call(start, log.size, "backward", source_of(sys._getframe())))


def named_call(function: Any, name: str) -> Any:
    """For what allocates without a call that a mode would see."""

    def call(*args: Any, **kwargs: Any) -> Any:
        start, result = log.size, function(*args, **kwargs)
        journal.calls.append(Call(start, log.size, name, source_of(sys._getframe())))
        return result

    return _never_compiled(call, nor_callees=False)


def _observe_modules() -> None:
    """Global hooks would change how modules are called and compiled."""
    call = torch.nn.Module._call_impl

    @_never_compiled
    def enter(module: torch.nn.Module) -> None:
        steps.on_forward()
        steps.modules.enter(module)
        journal.host_task("module_call")

    leave = _never_compiled(lambda: steps.modules.leave())

    def _call_impl(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or torch._guards.TracingContext.try_get():
            return call(self, *args, **kwargs)
        enter(self)
        try:
            return call(self, *args, **kwargs)
        finally:
            leave()

    torch.nn.Module._call_impl = _never_compiled(_call_impl, nor_callees=False)


def _observe_graphs() -> None:
    """A replay calls no module, backward pass or optimizer, so it counts as those that were captured."""
    graph_type = torch.cuda.CUDAGraph
    begin, end, replay = graph_type.capture_begin, graph_type.capture_end, graph_type.replay

    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        steps.on_capture()
        graph.before_capture = steps.counts.copy(), steps.tokens.copy()
        begin(graph, *args, **kwargs)

    def capture_end(graph: Any) -> None:
        end(graph)
        counts, tokens = graph.before_capture
        graph.captured = steps.counts - counts, steps.tokens - tokens or steps.tokens.copy()

    def replay_captured(graph: Any) -> None:
        counts, tokens = graph.captured
        steps.on_forward()
        replay(graph)
        steps.tokens += tokens
        if counts["backward"]:
            steps.before_backward()
            steps.after_backward()
        if counts["update"]:
            steps.on_update(None)

    graph_type.capture_begin, graph_type.capture_end, graph_type.replay = capture_begin, capture_end, replay_captured


def _observe_allocator() -> None:
    empty_cache, record_history = torch._C._cuda_emptyCache, torch.cuda.memory._record_memory_history

    def note_empty_cache() -> None:
        journal.add(EmptyCache())
        empty_cache()

    torch.UntypedStorage.resize_ = named_call(torch.UntypedStorage.resize_, "resize")  # FSDP's gathered weights
    # The history has what the log lacks: each block's stream, and its size as requested.
    torch.cuda._lazy_call(functools.partial(record_history, "all", context=None, stacks="python"))
    torch.cuda.memory._record_memory_history = lambda *_, **__: None
    torch._C._cuda_emptyCache, torch._C._cuda_resetPeakMemoryStats = note_empty_cache, steps.keep_peaks


def _report_progress() -> None:
    last = ""
    while frame := main_frame():
        doing = {"setup": "setting up", "step": "after backward"}.get(journal.section, f"in {journal.section}")
        doing += f", at {source_of(frame)}"
        del frame  # it would keep the script's tensors alive
        if doing != last:
            job.tell(doing=doing)
        last = doing
        time.sleep(_PROGRESS_S)


def install() -> None:
    _never_compiled(_Calls.__torch_function__, nor_callees=False)
    _Calls().__enter__()
    torch.autograd.Variable._execution_engine = _Engine()
    _observe_modules()
    _observe_graphs()
    _observe_allocator()
    register_optimizer_step_post_hook(_never_compiled(lambda optimizer, *_: steps.on_update(optimizer)))
    collectives.install(steps.on_message)
    atexit.register(lambda: steps.at_exit(failed=hasattr(sys, "last_value")))
    threading.Thread(target=_report_progress, daemon=True).start()
    job.tell(missing="it ran no backward pass")
