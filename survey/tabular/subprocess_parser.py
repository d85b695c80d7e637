"""Parse an untrusted binary file in a child process, with a memory limit and a timeout.

The parsers allocate as much memory as a file requests, and abort the process if that fails.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

from survey.errors import SurveyError

MAX_UNCOMPRESSED_BYTES = 250_000_000
MAX_MEMORY_BYTES = 1_500_000_000
PARSE_TIMEOUT_SECONDS = 30
UNCOMPRESSED_SIZE_MESSAGE = f"unpacks to over {MAX_UNCOMPRESSED_BYTES // 10**6} MB."


def parse_in_subprocess(
    module_command: Sequence[str],
    content: bytes,
    filename: str,
    *,
    unreadable_message: str,
    size_limit_hint: str,
) -> Any:
    """Run `module_command`, a module and its arguments, on `content`, and return its result.

    The module must call `run_child_parser`. Raise SurveyError if it times out, fails or returns an
    error message.
    """
    # Imported lazily, because the child process imports this module and must start quickly.
    from survey.concurrency.thread_pool import run_on_event_loop

    try:
        completed_process = run_on_event_loop(
            lambda: subprocess.run(
                [sys.executable, "-P", "-m", *module_command],
                input=content,
                capture_output=True,
                timeout=PARSE_TIMEOUT_SECONDS,
                check=True,
                # NumPy reserves memory for each core, which can exceed `MAX_MEMORY_BYTES`.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        )
    except subprocess.TimeoutExpired:
        raise SurveyError(
            f"{filename} took over {PARSE_TIMEOUT_SECONDS} seconds to open. {size_limit_hint}"
        ) from None
    except subprocess.CalledProcessError:
        raise SurveyError(f"{filename} {unreadable_message}") from None
    result = pickle.loads(completed_process.stdout)
    if isinstance(result, str):
        raise SurveyError(f"{filename} {result}")
    return result


def run_child_parser(parse: Callable[[bytes], object], size_limit_hint: str) -> None:
    """Apply `parse` to stdin and pickle the result to stdout, for `parse_in_subprocess`.

    `parse` returns the file's contents, or an error message as a string.
    """
    _set_resource_limits()
    pickled = pickle.dumps(parse(sys.stdin.buffer.read()))
    # All cells can reference one long shared string, so a small file can have a large result.
    is_within_limit = len(pickled) <= MAX_UNCOMPRESSED_BYTES
    sys.stdout.buffer.write(
        pickled
        if is_within_limit
        else pickle.dumps(f"{UNCOMPRESSED_SIZE_MESSAGE} {size_limit_hint}")
    )


def _set_resource_limits() -> None:
    if sys.platform != "win32":
        import resource

        # A core dump would leave the workbook's contents on disk.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # This fails on macOS, and if the inherited hard limit is lower.
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
