"""Names a PyTorch that cannot run on the null GPU, before it is imported."""

from __future__ import annotations

import re
import resource
import runpy
from pathlib import Path
from types import ModuleType

from rankcast_dry import job
from rankcast_dry.protocol import Failure

_OLDEST, _NEWEST_TRIED = (2, 11), (2, 16)
_CUDA = "13"


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def prepare_for_torch(torch: ModuleType) -> None:
    folder = Path(torch.__file__ or "").parent
    build = runpy.run_path(str(folder / "version.py"))
    version, cuda = build["__version__"], build.get("cuda")
    if release_of(version) < _OLDEST or (cuda or "").partition(".")[0] != _CUDA:
        found = f"torch {version} in {folder}, built {f'for CUDA {cuda}' if cuda else 'without CUDA'}"
        remedy = (
            f"A dry run needs torch {_OLDEST[0]}.{_OLDEST[1]} or newer for CUDA {_CUDA}, as from: pip install -U torch"
        )
        job.fail(Failure("input", f"the command imports {found}", remedy))
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        problem = "address space is limited, and a dry run maps all the job's memory without using it"
        job.fail(Failure("input", problem, "Lift the limit: ulimit -v unlimited"))

    from rankcast_dry.null_gpu import runtime
    from rankcast_dry.recording.journal import journal

    runtime.start()
    job.tell(doing=f"importing torch {version}")
    if release_of(version) > _NEWEST_TRIED:
        journal.warnings.add(f"torch {version} is newer than any with which dry runs were tried")
