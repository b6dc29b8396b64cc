name: software
steps:
  packages:
    conda: [tree, conda-forge::libzlib]
    out: {text: text.txt}
    run: tree --version > ${{ out.text }}
  environment_file:
    conda: environment.yaml
    out: {text: text.txt}
    run: tree --version > ${{ out.text }}
  lock_file:
    conda: environment.lock
    out: {text: text.txt}
    run: tree --version > ${{ out.text }}
  prefix:
    conda: ./env
    python: describe.py:describe
    out: {text: text.txt}
  image_file:
    container: tool.sif
    out: {text: text.txt}
    run: echo inside > ${{ out.text }}
  sandbox:
    container: ./box
    out: {text: text.txt}
    run: echo inside > ${{ out.text }}
  image_address:
    container: lab/tool:1.2
    out: {text: text.txt}
    run: echo inside > ${{ out.text }}
  module:
    modules: [lab/1]
    out: {text: text.txt}
    run: echo "$LAB_VERSION" > ${{ out.text }}
  download:
    in: {reads: "http://127.0.0.1:28613/reads.txt?version=2"}
    out: {text: text.txt}
    run: cat ${{ in.reads }} > ${{ out.text }}
