#!/usr/bin/env bash
# A throwaway cluster for wf's tests, from an OpenPBS that is already installed (Debian 12, as root).
#
#   pbs.sh up                 start; no-op if healthy
#   eval "$(pbs.sh env)"      put its qsub, qstat and the rest on PATH
#   pbs.sh down               end the daemons and all jobs
#   pbs.sh status
#   pbs.sh exec head CMD...
#
# One queue, workq, on one host that claims 8 CPUs and 8 GB. See common.sh for the layout.
#
# WF_PBS_EXEC  OpenPBS's prefix (default /opt/pbs)
# WF_PBS_DIR   holds all state (default /var/lib/wf-pbs); PBS refuses a folder below one that all may write
set -euo pipefail

STATE=${WF_PBS_DIR:-/var/lib/wf-pbs}
EXEC=${WF_PBS_EXEC:-/opt/pbs}
NODES=()
PACKAGES=(postgresql postgresql-contrib)

# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

print_env() { echo "export PATH=$STATE/bin:$PATH"; }

configure() {
    local name
    printf '%s\n' "PBS_SERVER=$HEAD" "PBS_EXEC=$EXEC" "PBS_HOME=$STATE/home" PBS_SCP=/bin/false \
        PBS_START_{SERVER,SCHED,COMM,MOM}=1 >"$STATE/pbs.conf"
    # The server knows a client by its reserved port, which no relay can pass on, so clients run inside.
    mkdir "$STATE/bin"
    for name in qsub qstat qselect qdel qmgr qsig qrerun qhold qrls pbsnodes; do
        printf '#!/bin/sh\nWF_PBS_DIR=%s exec %s exec head env PBS_CONF_FILE=%s %s "$@"\n' \
            "$STATE" "$(realpath "$0")" "$STATE/pbs.conf" "$EXEC/bin/$name" >"$STATE/bin/$name"
        chmod +x "$STATE/bin/$name"
    done
}

start_all() {
    local command
    launch "$HEAD" pbs PBS_CONF_FILE="$STATE/pbs.conf" "$EXEC/libexec/pbs_init.d" start
    wait_for 70 grep -q "^PBS server" "$STATE/log/pbs.out"
    wait_for 60 pbsnodes -a
    for command in "server acl_roots = root" "server job_history_enable = true" "server scheduler_iteration = 2" \
        "node $HEAD resources_available.ncpus = 8" "node $HEAD resources_available.mem = 8gb"; do
        qmgr -c "set $command"
    done
}

start_daemon() { die "its daemons start and stop together"; }
stop_daemon() { start_daemon; }
healthy() { [[ -x $STATE/bin/pbsnodes ]] && pbsnodes -a | grep -qE 'state = (free|job-busy)'; }

main "$@"
