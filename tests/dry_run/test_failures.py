"""What a dry run says of commands that it cannot record. These need no PyTorch."""

import json
import os
import sys

import pytest


@pytest.fixture
def fails(rankcast):
    if "can confine" in rankcast("dry-run", "--", "true", status=(1, 2)).stderr:
        (pytest.fail if os.getenv("CI") else pytest.skip)("this machine allows no confinement")

    def run(script, *flags, status=1, **options):
        (rankcast.folder / "train.py").write_text(script)
        return rankcast("dry-run", *flags, "--", sys.executable, "train.py", status=status, **options).stderr

    return run


def test_an_exception_is_shown_with_its_traceback(fails):
    message = fails("def load():\n    raise KeyError('lr')\nload()")
    assert 'train.py", line 2, in load\n      raise' in message and "KeyError: 'lr'" in message


def test_an_exit_status_is_shown_with_the_last_output(fails):
    message = fails("print('no such dataset'); raise SystemExit(7)")
    assert "status 7" in message and "no such dataset" in message


def test_a_command_that_does_not_train_is_a_failure(fails):
    assert "ended without a step" in fails("pass")


def test_a_script_that_hangs_is_stopped(fails):
    message = fails("import time; time.sleep(600)", "--timeout", 1)
    assert "step 1 did not end within 1 s" in message and "--timeout" in message


def test_the_scripts_own_out_of_memory_error_exits_with_3(rankcast, fails):
    fails("class OutOfMemoryError(Exception): pass\nraise OutOfMemoryError('Tried to allocate 2 GiB')", status=3)
    answer = json.loads(rankcast("dry-run", "--json", "--", sys.executable, "train.py", status=3).stdout)
    assert answer["fits"] is False and "2 GiB, at train.py:2" in answer["script_error"]


@pytest.mark.parametrize(
    ("version", "cuda"), [("2.10.0+cu130", "13.0"), ("2.12.0+cu128", "12.8"), ("2.12.0+cpu", None)]
)
def test_an_unsupported_torch_is_named_before_it_is_imported(rankcast, fails, version, cuda):
    (rankcast.folder / "torch").mkdir()
    (rankcast.folder / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (rankcast.folder / "torch/version.py").write_text(f"__version__, cuda = {version!r}, {cuda!r}")
    message = fails("try:\n    import torch\nexcept BaseException:\n    pass", status=2)
    assert f"torch {version}" in message and "2.11 or newer for CUDA 13" in message


def test_a_launch_script_may_replace_pythonpath_and_have_a_sitecustomize(rankcast, fails):
    (rankcast.folder / "sitecustomize.py").write_text("import builtins; builtins.GREETING = 'from my own'")
    script = f"export PYTHONPATH=.; {sys.executable} -c 'raise ValueError(GREETING)'"
    message = rankcast("dry-run", "--", "sh", "-c", script, status=1).stderr
    assert "the script failed" in message and "ValueError: from my own" in message


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((), "there is no command"),
        (("python", "train.py"), "Put -- before"),
        (("--", "no-such-launcher"), "cannot start no-such-launcher"),
        (("--seq-len", "4k", "--", "true"), "script's own settings after --"),
        (("--machine", "cpu", "--", "true"), "a machine with GPUs"),
        (("--routing", "config.json", "--", "true"), "--model"),
        (("--steps", "1", "--", "true"), "at least 2"),
        (("--program", "config.json", "--", "true"), "config.json"),
    ],
)
def test_bad_input_names_its_remedy(rankcast, fails, words, expected):
    assert expected in rankcast("dry-run", *words, status=2).stderr
