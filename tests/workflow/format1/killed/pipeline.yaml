name: killed
steps:
  hungry:
    memory: 100M
    retries: 1
    out: {text: memory.txt}
    run: |
      echo ${{ task.memory_mb }} > ${{ out.text }}
      if [ -e "$SCRATCH/hold" ] && [ ${{ task.attempt }} = 1 ]; then { head -c 300M /dev/zero; sleep 60; } | tail; fi
  job:
    out: {text: job.txt}
    run: |
      touch "$SCRATCH/job"
      while [ -e "$SCRATCH/hold" ]; do sleep 0.05; done
      echo "job ${SLURM_JOB_ID:+under Slurm}" | tee ${{ out.text }} job.txt.idx untracked
      echo "reads+=7" >> "$WF_STATUS"
  local:
    kind: non-parallel
    out: {text: local.txt}
    run: |
      echo "half way" | tee ${{ out.text }}
      touch "$SCRATCH/local"
      while [ -e "$SCRATCH/hold" ]; do sleep 0.05; done
      echo whole > ${{ out.text }}
  gather:
    out: {text: all.txt}
    run: cat ${{ job.text }} ${{ local.text }} > ${{ out.text }}
