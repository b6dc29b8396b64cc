"""Bash that makes a failure count where `set -e` does not look: in `<(...)` and `>(...)`, and in a job started with `&`."""

import re

from steps.attempt import UNSEEN_FAILURE
from steps.processes import MARKER

_FAIL = f"""\
_wf_fail() {{
  local message="$1 failed with exit status $2. If that is no fault, put \\`|| true\\` right after that command"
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
# `_wf_jobs` has the jobs whose statuses the script has not seen, and that it has not killed. `wait` returns the first
# failure among them, where bash's own returns 0 or the last status. At the end, only finished jobs can be asked.
_JOBS = f"""\
_wf_job=_wf_job _wf_jobs=()
_wf_job() {{ [[ $- != *e* ]] || _wf_jobs[$!]=$BASHPID; }}
_wf_reap() {{
  local job status first=0 said="${MARKER}/wait-$BASHPID"
  for job; do
    [[ ${{_wf_jobs[job]-}} == "$BASHPID" ]] || continue
    unset '_wf_jobs[job]'; status=0; builtin wait "$job" 2>"$said" || status=$?
    [[ $status != 127 || ! -s $said ]] || continue
    [[ " 0 141 $_wf_signals " == *" $status "* ]] || ((first)) || first=$status
  done
  return "$first"
}}
wait() {{
  local job status=0 last=0
  if [[ ${{1-}} == -* || $* == *%* ]]; then
    builtin wait "$@" || {{ status=$? _wf_jobs=(); }}
  elif (($#)); then
    for job; do
      builtin wait "$job" || last=$?
      [[ $job == *[!0-9]* ]] || unset '_wf_jobs[job]'
      ((status)) || status=$last
    done
  else
    _wf_reap "${{!_wf_jobs[@]}}" || {{ status=$?; echo "wf: a job that was started with & failed" >&2; }}
    builtin wait
  fi
  return "$status"
}}
kill() {{
  local word
  [[ $1 == -[0l] ]] || for word; do
    if [[ $word == [1-9]* && $word != *[!0-9]* ]]; then unset '_wf_jobs[word]'; fi
    if [[ $word == [%0]* ]]; then _wf_jobs=(); fi
  done
  builtin kill "$@"
}}
_wf_end() {{
  local job
  for job in "${{!_wf_jobs[@]}}"; do
    builtin kill -0 "$job" 2>/dev/null || _wf_reap "$job" || _wf_fail 'a command that was started with &' $?
  done
}}
trap _wf_end EXIT
"""
# For a script that may have replaced that trap with its own.
_AT_END = '\n_wf_status=$?; _wf_end; exit "$_wf_status"\n'
# Goes after each `&`. Like the next, it does nothing in a function that is exported to another shell.
AFTER_JOB = " ${_wf_job-:};"
_KILLS_OTHERWISE = re.compile(
    r"^[^#\n]*(\b(pkill|killall)\b|(/|xargs .*|command |builtin )kill\b|\bkill .*-\$)", re.MULTILINE
)


def at_start_of_substitution(is_output: bool, is_pipeline: bool) -> str:
    return f"${{_wf_guard-:}} {'out' if is_output else 'in'} {'pipeline' if is_pipeline else 'list'}; "


def may_need_guards(script: str) -> bool:
    return "<(" in script or ">(" in script or "&" in script


def with_guards(body: str) -> str:
    """Return a scanned script with the functions that its guards call."""
    functions = _SUBSTITUTIONS if "${_wf_guard-:}" in body else ""
    if AFTER_JOB in body:
        functions += f"_wf_signals='{'129 130 137 143' if _KILLS_OTHERWISE.search(body) else ''}'\n{_JOBS}"
        body += _AT_END if re.search(r"\btrap\b", body) else ""
    return f"{_FAIL}{functions}{body}" if functions else body
