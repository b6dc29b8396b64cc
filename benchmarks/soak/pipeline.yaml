name: soak
description: All three lanes, a written table, temp and folder outputs, Python, publishing, and tasks that write slowly.

tables:
  samples: {values: {sample: [a, b, c, d]}}
  chunks: {file: "${{ split.table }}", columns: [chunk], paths: [part]}

steps:
  index:
    kind: generator
    out: {folder: index/}
    run: mkdir index; for n in 1 2 3; do seq "$n"000 >> index/$n; sleep 0.02; done
  split:
    each: [sample]
    out: {parts: {path: parts/, temp: true}, table: chunks.csv}
    run: |
      mkdir parts; echo chunk,part > chunks.csv
      for n in 1 2 3; do echo ${{ sample }} $n > parts/$n; echo $n,parts/$n >> chunks.csv; sleep 0.02; done
  align:
    each: [sample, chunk]
    out: {text: {path: aligned.txt, temp: true}}
    run: for file in ${{ part }} ${{ index.folder }}/*; do md5sum < "$file" >> aligned.txt; sleep 0.02; done
  merge:
    each: [sample]
    python: merge.py:merge
    in: {parts: "${{ align.text[*] }}"}
    out: {text: merged.txt}
  report:
    kind: non-parallel
    out: {text: report.txt, large: {glob: "large.*"}}
    run: cat ${{ merge.text[*] }} >> report.txt; for n in 1 2 3 4 5 6; do seq 4000000 > large.$n; done

publish:
  index: ${{ index.folder }}
  samples/${{ sample }}.txt: ${{ merge.text }}
  large: ${{ report.large }}
  report.txt: ${{ report.text }}
