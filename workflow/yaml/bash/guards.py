"""Bash that makes a failure count where `set -e` does not look: in `<(...)` and `>(...)`, and in a job started with `&`."""

import re

from steps.attempt import UNSEEN_FAILURE
from steps.processes import MARKER

_FAIL = f"""\
_wf_fail() {{
  local message="$1 failed with exit status $2. If that is no fault, put \\`|| true\\` after the command"
  echo "wf: $message" >&2; echo "$message" >>"${MARKER}/{UNSEEN_FAILURE}"
}}
"""
# `read -t 0` finds a pipe ready once its reader has gone, and so had all that it wanted. In a lone pipeline, 141
# is only the SIGPIPE that a `head` caused.
_SUBSTITUTIONS = """\
_wf_guard=_wf_guard
_wf_guard() { _wf_side=$1 _wf_shape=$2; [[ $- != *e* ]] || trap '_wf_guarded $?' EXIT; }
_wf_guarded() {
  if [[ $1 == 0 || $1$_wf_shape == 141pipeline ]]; then return; fi
  if [[ $_wf_side == out ]]; then _wf_fail 'a command inside >(...)' "$1"
  elif ! read -t 0 -u 1; then _wf_fail 'a command inside <(...)' "$1"; fi
}
"""
# A job that the script ended with a signal has not failed. At the end, only those that have finished can be asked.
_JOBS = """\
_wf_job=_wf_job _wf_jobs=()
_wf_job() {{ [[ $- != *e* ]] || _wf_jobs[$!]=$BASHPID; }}
_wf_reap() {{
  local job status
  for job in "${{!_wf_jobs[@]}}"; do
    if [[ ${{_wf_jobs[job]}} != "$BASHPID" ]] || {{ [[ $1 == ended ]] && kill -0 "$job" 2>/dev/null; }}; then continue; fi
    unset '_wf_jobs[job]'; status=0; builtin wait "$job" || status=$?
    case $status in 0|129|130|141|143{killed}) continue ;; esac
    _wf_fail 'a command that was started with &' "$status"; return "$status"
  done
}}
wait() {{ _wf_reap all && builtin wait; }}
trap '_wf_reap ended' EXIT
"""
# Goes after each `&`. Like the next, it does nothing in a function that is exported to another shell.
AFTER_JOB = " ${_wf_job-:};"
_WAITS_BY_ID = re.compile(r"""(?<![\w-])wait[ \t]+[-$%"\0]""")


def at_start_of_substitution(is_output: bool, is_pipeline: bool) -> str:
    return f"${{_wf_guard-:}} {'out' if is_output else 'in'} {'pipeline' if is_pipeline else 'list'}; "


def may_need_guards(script: str) -> bool:
    return "<(" in script or ">(" in script or "&" in script


def with_guards(body: str) -> str:
    """Return a scanned script with the functions that its guards call. One that waits by id sees to its own jobs."""
    functions = _SUBSTITUTIONS if "${_wf_guard-:}" in body else ""
    if AFTER_JOB in body and not _WAITS_BY_ID.search(body):
        functions += _JOBS.format(killed="|137" if "kill" in body else "")
    return f"{_FAIL}{functions}{body}" if functions else body
