name: kinds
params:
  rounds: 3
tables:
  parts: {glob: "{part}.txt"}
steps:
  ranks:
    mpi: {ranks: 2, oversubscribe: true}
    out: {text: ranks.txt}
    run: ${{ task.mpi }} printenv WF_RANK | sort > ${{ out.text }}
  programs:
    mpi:
      oversubscribe: true
      programs:
        - {command: printenv ROLE, ranks: 1, env: {ROLE: server}, dir: server}
        - {command: echo worker, ranks: 1}
    out: {text: roles.txt}
    run: ${{ task.mpi }} | sort > ${{ out.text }}
  iterated:
    iterate: total.py:Total
    partitions: ${{ path[*] }}
    out: {answer: answer.txt}
  iterated_by_ranks:
    iterate: total.py:Total
    mpi: {ranks: 2, oversubscribe: true}
    partitions: ${{ path[*] }}
    out: {answer: answer.txt}
  unfinished:
    iterate: total.py:Total
    partitions: ${{ path[*] }}
    max_rounds: ${{ params.rounds }}
    out: {answer: answer.txt}
