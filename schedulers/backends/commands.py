"""Running a batch system's programs, and the kinds of error that they answer with."""

import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence


class BackendError(Exception):
    """An error in the batch system's own words. Unless it is of a subclass, trying again will not help."""

    def __init__(self, words: str, output: str = "") -> None:
        super().__init__(words)
        # What the program that failed had written to its standard output.
        self.output = output


class Rejected(BackendError):
    """The scheduler has certainly not taken the job, so no listing is needed to find that out."""


class Unavailable(BackendError):
    """The scheduler does not answer, and may have taken the job all the same."""


class Closed(BackendError):
    """The site takes no such jobs until a person opens it again, as after maintenance."""


class Full(BackendError):
    """A limit on jobs is reached, which other users' jobs count against too."""


class UserFull(Full):
    """A limit on the user's own jobs is reached. If the user has none, waiting will not help."""


class TooLarge(BackendError):
    """The site takes no array that large."""


# Patterns for what a system says, each with what that means. The first that is found counts.
Answers = Sequence[tuple[str, type[BackendError]]]

# sbatch and bsub say so when they are refused for now, and then hold up the lane for minutes.
_RETRYING = re.compile(rb"(?i)\bretrying\b|still trying")


def classified(error: BackendError, answers: Answers) -> BackendError:
    """Return the error as the kind that `answers` makes of its words, or as it is."""
    kind = next((kind for pattern, kind in answers if re.search(pattern, str(error), re.IGNORECASE)), None)
    return kind(str(error), error.output) if kind else error


def run_command(
    words: list[str], environment: Mapping[str, str], seconds: float = 60, given: str = ""
) -> str:
    """Run a program with `given` as its input. Return its output, or raise a BackendError with what it said."""
    deadline = time.monotonic() + seconds
    try:
        with tempfile.TemporaryFile("w+", errors="surrogateescape") as stdin:
            stdin.write(given)
            stdin.seek(0)
            # In a session of its own, so that Ctrl-C cannot cut a submission in half.
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=stdin,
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
                if _RETRYING.search(waiting.stderr or b""):
                    process.kill()
                    raise Unavailable(_one_line(waiting.stderr or b"")) from None
                if time.monotonic() > deadline:
                    process.kill()
                    raise Unavailable(f"{words[0]} gave no answer in {seconds:.0f} s") from None
    output = out.decode(errors="replace")
    if process.returncode:
        raise BackendError(_one_line(err or out) or f"{words[0]} exited with {process.returncode}", output)
    return output


def _one_line(said: bytes) -> str:
    lines = filter(None, map(str.strip, said.decode(errors="replace").splitlines()))
    return "; ".join(dict.fromkeys(lines))
