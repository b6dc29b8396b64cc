# Uses every kind of value that a fingerprint can hold. Its stored results must never be remade.
name: format1
params:
  words: {type: list, default: "-a 'b c'"}
  folder: {type: dir, default: inputs}
  busy: {type: file, default: sheet.csv, track: false}
tables:
  samples: {file: sheet.csv, paths: [reads]}
  parts: {file: "${{ split.table }}", columns: [part], paths: [file]}
steps:
  split:
    each: [sample]
    env: {MODE: "x-${{ sample }}"}
    out: {table: parts.csv, folder: {path: parts/, temp: true}, extra: {path: extra, optional: true}}
    run: |
      mkdir parts; cat ${{ reads }} > parts/1.txt; touch parts/1.txt.idx untracked
      printf 'part,file\n1,parts/1.txt\n' > parts.csv
  measure:
    each: [sample, part]
    python: measure.py:measure
    in: {text: "${{ file }}", extra: "${{ split.extra? }}"}
    with: {options: {cpus: "${{ task.cpus }}", sizes: [1, 2], note: "${{ note or 'none' }}"}}
    out: {size: size.txt}
  gather:
    after: [split]
    out: {text: all.txt}
    run: |
      xargs cat < ${{ measure.size[*] | lines }} > ${{ out.text }}
      : ${{ measure.size[*] | flag('-i') }} ${{ measure.size[*] | join(',') }} ${{ measure.sample[*] }}
      : ${{ params.words }} ${{ params.folder }} ${{ params.busy }} ${{ reads[*] }}
