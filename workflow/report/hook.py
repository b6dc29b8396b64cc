"""A profile's `on_end`: telling a command of the user's how a run ended."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress

import msgspec

from workflow.model.errors import printable
from workflow.report.terminal.progress import headline
from workflow.state.status import Report

MOST_SECONDS = 300


def run_hook(command: str, report: Report, results: str, notify: Callable[[str], None]) -> None:
    """Run a bash command with the report's JSON as its input. Its failure is a warning, and changes no outcome."""
    summary = headline(report) if report.steps else f"{report.state}: {''.join(report.errors[:1])}"
    told = {
        "WF_STATE": report.state,
        "WF_SUMMARY": printable(summary.partition("\n")[0]),
        "WF_RESULTS": results if "://" in results else os.path.abspath(results),
    }
    words = ["bash", "-euo", "pipefail", "-c", command]
    # Standard output may be carrying the JSON.
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=2, env=os.environ | told, start_new_session=True
    ) as hook:
        try:
            hook.communicate(msgspec.json.encode(report) + b"\n", MOST_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            with suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
            notify("warning: the profile's `on_end` did not end, and was stopped")
            return
    if hook.returncode:
        notify(f"warning: the profile's `on_end` failed with exit status {hook.returncode}")
