"""When a probe has been repeated often enough: the rules of executor/benchmarks/stopping.cpp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

LEAST_SAMPLES, MOST_SAMPLES = 5, 200
WANTED_ERROR = 0.005
MEDIAN_ERROR_PER_DEVIATION = 1.4826 * 1.2533


def is_settled(samples: Sequence[float]) -> bool:
    if len(samples) < LEAST_SAMPLES:
        return False
    middle = median(samples)
    deviation = median(abs(sample - middle) for sample in samples)
    error = MEDIAN_ERROR_PER_DEVIATION * deviation / middle / math.sqrt(len(samples))
    return len(samples) >= MOST_SAMPLES or error <= WANTED_ERROR


def would_overrun(size: float, best_rate: float, longest_s: float) -> bool:
    return best_rate > 0 and size > best_rate * longest_s


def repeats_to_fill(span_s: float, each_s: float, most: int) -> int:
    return min(max(math.ceil(span_s / each_s), 1), most)
