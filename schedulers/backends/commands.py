"""Running a scheduler's own programs."""

import subprocess
import time
from collections.abc import Mapping

from schedulers.backends.base import BackendError, Full, Unavailable


def run_command(words: list[str], environment: Mapping[str, str], seconds: float = 60) -> str:
    """What the program printed. If it fails, a BackendError holds its words."""
    deadline = time.monotonic() + seconds
    try:
        # In a session of its own, so that Ctrl-C cannot cut a submission in half.
        process = subprocess.Popen(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"{words[0]}: {error.strerror}") from error
    with process:
        while True:
            try:
                out, err = process.communicate(timeout=0.25)
                break
            except subprocess.TimeoutExpired as waiting:
                # With a full queue, sbatch would hold up the lane for two minutes.
                if b"sleeping and retrying" in (waiting.stderr or b""):
                    process.kill()
                    raise Full(_one_line(waiting.stderr or b"")) from None
                if time.monotonic() > deadline:
                    process.kill()
                    raise Unavailable(f"{words[0]} gave no answer in {seconds:.0f} s") from None
    if process.returncode:
        raise BackendError(_one_line(err or out) or f"{words[0]} exited with {process.returncode}")
    return out.decode(errors="replace")


def _one_line(said: bytes) -> str:
    return "; ".join(dict.fromkeys(said.decode(errors="replace").strip().splitlines()))
