# Runs one rank, on its own node. `steps.mpi.ranks` puts the _wf_ settings and functions above this text.

# Launchers signal a rank's whole process group. This shell stays, to tidy up after it.
_wf_signalled=
trap _wf_signalled=1 TERM INT HUP
trap : USR1 USR2

# Some launchers pass on the first node's.
HOSTNAME=$(PATH=/usr/bin:/bin:$PATH uname -n)

_wf_own_tmpdir=
if [[ ! -d $_wf_tmpdir ]]; then
  [[ -d ${TMPDIR-} ]] || TMPDIR=/tmp
  _wf_tmpdir=$(mktemp -d "$TMPDIR/wf-XXXXXXXX") || exit
  _wf_own_tmpdir=$_wf_tmpdir
fi

# The guard is out of the launcher's reach. It ends what is left of the rank once the pipe says so, this
# script has been deleted, or the launcher's daemon has died.
_wf_guard='trap "" HUP INT TERM USR1 USR2
until read -r -t 0.5; (($? <= 128)); do [[ -e $1/rank.sh ]] && kill -0 "$3" || break; done
for _ in 1 2 3; do
  found=$(grep -lszxF "WF_RANK_OF=$1/$2" /proc/[0-9]*/environ | cut -d/ -f3)
  [[ $found ]] || break
  for pid in $found; do kill -KILL -- "-$pid" "$pid"; done
done
[[ -z $4 ]] || rm -rf "$4"
: >"$1/ended/$2"'
_wf_daemon=$PPID
kill -0 "$_wf_daemon" 2>/dev/null || _wf_daemon=$$
exec {_wf_pipe}> >(PATH=/usr/bin:/bin:$PATH && exec $(command -v setsid) "$BASH" -c "$_wf_guard" wf-guard \
  "$_wf_folder" "$_wf_rank" "$_wf_daemon" "$_wf_own_tmpdir" >/dev/null 2>&1)
_wf_guard_pid=$!
: >"$_wf_folder/started/$_wf_rank"

(
  export TMPDIR=$_wf_tmpdir WF_RANK=$_wf_rank WF_RANK_OF=$_wf_folder/$_wf_rank WF_STATUS=$_wf_statuses/$_wf_rank
  if [[ -r ${WF_OBSERVER-} ]] && : >"$_wf_seen$_wf_rank"; then
    export WF_SEEN=$_wf_seen$_wf_rank/${_wf_seen%/*}/$TMPDIR${WF_CHECKPOINT:+/$WF_CHECKPOINT}
    [[ ${LD_PRELOAD-} == *"$WF_OBSERVER"* ]] || export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD }$WF_OBSERVER"
  fi
  _wf_program
)
_wf_status=$?

if ((_wf_status)) || [[ $_wf_signalled ]]; then
  # Only the first to fail is the cause.
  [[ $_wf_signalled ]] || (set -C && echo "$_wf_rank $_wf_status" >"$_wf_folder/failed") 2>/dev/null
  (echo >&"$_wf_pipe") 2>/dev/null
fi
# After a success this waits for the rank's background processes, which may still be writing.
exec {_wf_pipe}>&-
wait "$_wf_guard_pid" 2>/dev/null
exit "$_wf_status"
