name: imports
steps:
  from_file: {python: code/from_file.py:run, out: {out: n.txt}}
  in_full: {python: code/in_full.py:run, out: {out: n.txt}}
  by_name: {python: code/by_name.py:run, out: {out: n.txt}}
  whole_file: {python: code/whole_file.py:run, out: {out: n.txt}}
