name: journal
params:
  word: third
tables:
  passed: {file: "${{ pass_on.table }}", columns: [how], paths: [file]}
  four: {values: {n: [1, 2, 3, 4]}}
steps:
  say:
    out: {text: word.txt}
    run: echo ${{ params.word }} > ${{ out.text }}
  count:
    tools: [lab-tool]
    in: {reads: inputs/reads.txt}
    out: {text: count.txt}
    run: |
      lab-tool < ${{ in.reads }} > ${{ out.text }}
      printf 'bases+=4\nstage=counted\n' >> "$WF_STATUS"
      echo "counted the bases"

  pass_on:
    in: {plain: inputs/reads.txt, linked: inputs/linked.txt}
    out: {table: files.csv}
    run: printf 'how,file\nplain,%s\nresolved,%s\n' ${{ in.plain }} "$(realpath ${{ in.linked }})" > ${{ out.table }}
  copy:
    each: [how]
    out: {text: copy.txt}
    run: cat ${{ file }} > ${{ out.text }}

  temporary:
    out: {text: {path: temp.txt, temp: true}}
    run: echo temp > ${{ out.text }}
  consume:
    out: {text: kept.txt}
    run: cat ${{ temporary.text }} > ${{ out.text }}
  follow:
    after: [temporary]
    run: "true"

  gate:
    out: {text: gate.txt}
    run: |
      touch "$SCRATCH/reached" ${{ out.text }}
      while [ -e "$SCRATCH/hold" ]; do sleep 0.05; done
  pending:
    out: {text: text.txt}
    run: cat ${{ gate.text }} > ${{ out.text }}
  carried_out:
    out: {text: text.txt}
    run: cat ${{ gate.text }} > ${{ out.text }}
  unforced:
    out: {text: text.txt}
    run: cat ${{ gate.text }} > ${{ out.text }}

  slow:
    time: 1s
    retries: 5
    out: {text: attempt.txt}
    run: |
      sleep "$(cat "$SCRATCH/seconds")"
      echo ${{ task.attempt }} > ${{ out.text }}
  broken:
    out: {text: tries.txt}
    run: |
      echo try >> "$WF_CHECKPOINT/tries"
      [ ! -e "$SCRATCH/broken" ] || { echo "the reference is missing"; exit 42; }
      cp "$WF_CHECKPOINT/tries" ${{ out.text }}

  index:
    kind: generator
    in: {reads: inputs/reads.txt}
    out: {folder: index/}
    run: mkdir -p index; cp ${{ in.reads }} index/reads.txt; touch notes
  churn:
    each: [n]
    run: "true"
