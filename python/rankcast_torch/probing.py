"""Runs the calibrator's probes in rounds, as executor/benchmarks/probing.cpp does, and announces the same events.

A probe that fails gives {"probe", "error", "details"}, or {"probe", "lacks"} where the machine cannot run it. One that
takes its ranks down gives {"error", "details"}, and new ranks go on without its series.
"""

from __future__ import annotations

import os
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import torch

from rankcast_torch.device import open_device
from rankcast_torch.groups import Groups
from rankcast_torch.launcher import launched_place
from rankcast_torch.mixers import FORWARD_PASSES
from rankcast_torch.probe_timer import ProbeTimer, communicates, companion_of
from rankcast_torch.protocol import Json, Unavailable
from rankcast_torch.ranks import Rank, RankFailure, Ranks, summary
from rankcast_torch.stopping import is_settled, repeats_to_fill, would_overrun
from rankcast_torch.system import COLLECTIVES, describe_system

LONGEST_S = 0.3  # of one repeat
TURN_S = 0.002  # short operations are repeated for this long
GLOO_TURN_S = 0.025  # its threads now and then wait for a time slice, and a step pays the mean
SUSTAINED_S = 2  # in which a GPU reaches its power limit
MOST_REPEATS, MOST_SUSTAINED_REPEATS = 32, 4096
SUSTAINED_SAMPLES, DRIVER_SAMPLES = 2, 9
COMPANION_LEAD = 2  # the companion must outlast the probe, though both are slowed
MOST_RESTARTS = 6


@dataclass
class Progress:
    """What one set of ranks leaves to the next."""

    deadline: float
    visited: int = 0  # probes before this have had their first turn
    given_up: set[str] = field(default_factory=set)


@dataclass
class Turns:
    repeats: int
    beside: int = 0
    seconds: list[float] = field(default_factory=list)


def subject_of(probe: Json) -> str:
    return COLLECTIVES if communicates(probe) else f"series {probe['series']}"


class ProbeRounds:
    def __init__(self, request: Json, rank: Rank, timer: ProbeTimer, groups: Groups, progress: Progress) -> None:
        self._probes: list[Json] = request["probes"]
        self._rank, self._timer, self._groups, self._progress = rank, timer, groups, progress
        # With less than the usual time, the largest probes are left out and the power limit is awaited less long.
        pace = min(request["pace"], 1)
        self._longest_s, self._sustained_s = max(LONGEST_S * pace, 0.03), SUSTAINED_S * max(pace, 0.5)
        self._turns: dict[int, Turns] = {}
        self._best_rates: dict[int, float] = defaultdict(float)  # by series

    def run(self) -> None:
        visited = self._progress.visited
        unsettled = [*range(visited), *filter(self._take_turn, range(visited, len(self._probes)))]
        while unsettled:
            remaining = []
            for index in unsettled:
                if self._groups.maximum(time.monotonic() - self._progress.deadline)[0] > 0:
                    return
                if self._take_turn(index):
                    remaining.append(index)
            unsettled = remaining

    def _take_turn(self, index: int) -> bool:
        """Returns whether the probe wants another."""
        probe = self._probes[index]
        compiles = probe["kind"] == "host_adam" or probe["streaming"] in FORWARD_PASSES
        self._rank.begins(probe["description"], subject_of(probe), may_compile=compiles)
        if index not in self._turns and (refusal := self._warm_up(index)) is not None:
            self._rank.announce({"probe": index, **refusal})
            return False
        turns = self._turns[index]
        empties_cache = probe["cost"] == "driver"  # which would slow the probes of every later round
        for _ in range(DRIVER_SAMPLES if empties_cache else 1):
            turns.seconds.append(self._timer.time(probe, turns.repeats, turns.beside).seconds)
            self._rank.announce({"probe": index, "seconds": turns.seconds[-1]})
        if probe["kind"] == "sustained_product":
            return len(turns.seconds) < SUSTAINED_SAMPLES
        return not empties_cache and not is_settled(turns.seconds)

    def _refusal(self, probe: Json) -> Json | None:
        """Why some rank cannot run the probe."""
        refusal: Json | None = None
        try:
            self._timer.try_alone(probe)
        except Unavailable as error:
            refusal = {"lacks": str(error)}
        except torch.OutOfMemoryError:
            self._timer.memory.release_device()
            refusal = {}
        except torch.AcceleratorError:
            raise  # the context may be lost
        except Exception as error:
            refusal = {"error": summary(error), "details": traceback.format_exc()}
        anywhere = self._groups.maximum(refusal is not None)[0]
        return {} if anywhere and refusal is None else refusal

    def _warm_up(self, index: int) -> Json | None:
        """Runs the probe untimed and chooses its repeats, or returns why it is left out."""
        probe = self._probes[index]
        size, best_rate = probe["size"], self._best_rates[probe["series"]]
        too_long = probe["kind"] not in ("launch", "sync") and would_overrun(size, best_rate, self._longest_s)
        if too_long or subject_of(probe) in self._progress.given_up or not self._timer.applies(probe):
            return {}
        if (refusal := self._refusal(probe)) is not None:
            return refusal
        first = self._timer.time(probe, 1)
        # A first run may pay for loading or connecting, so it is believed only where the series agrees.
        if first.seconds * best_rate > 2 * size or not best_rate or communicates(probe):
            first = min(first, self._timer.time(probe, 1), key=lambda each: each.waited_s)
        self._best_rates[probe["series"]] = max(best_rate, size / first.seconds)
        once = first.waited_s if probe["kind"] == "launch" else first.seconds
        if probe["kind"] == "sustained_product":
            turns = Turns(repeats_to_fill(self._sustained_s, once, MOST_SUSTAINED_REPEATS))
        else:
            on_gloo = communicates(probe) and not self._timer.memory.device.is_gpu
            turns = Turns(repeats_to_fill(GLOO_TURN_S if on_gloo else TURN_S, once, MOST_REPEATS))
        if companion := companion_of(probe):
            span_s = COMPANION_LEAD * once * (turns.repeats + 1)
            turns.beside = repeats_to_fill(span_s, self._timer.time(companion, 1).seconds, 8 * MOST_REPEATS)
        self._turns[index] = turns
        return None


def _probe_on_rank(request: Json, progress: Progress, rank: Rank) -> None:
    device = open_device(request, rank)
    groups = Groups(rank, device)
    # A launcher may have bound each rank to cores of its own, or left all cores to all.
    torch.set_num_threads(request["threads"] or max(1, min(request["cores"], (os.cpu_count() or 1) // groups.per_node)))
    rank.announce({"system": describe_system(request, rank, device, groups, progress.given_up)})
    ProbeRounds(request, rank, ProbeTimer(device, groups), groups, progress).run()
    groups.maximum(0)


def serve(request: Json, ranks: Ranks) -> None:
    progress = Progress(time.monotonic() + request["seconds"])

    def pass_on(event: Json) -> None:
        progress.visited = max(progress.visited, event.get("probe", -1) + 1)
        ranks.command.announce(event)

    while True:
        try:
            ranks.run(partial(_probe_on_rank, request, progress), request["ranks"], pass_on)
            return
        except RankFailure as failure:
            # A launcher's job can be joined only once.
            if not failure.subject or launched_place() or len(progress.given_up) >= MOST_RESTARTS:
                raise
            ranks.command.announce({"error": str(failure), "details": failure.details})
            progress.given_up.add(failure.subject)
