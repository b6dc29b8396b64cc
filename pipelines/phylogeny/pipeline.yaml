name: phylogeny
description: A maximum-likelihood tree by IQ-TREE, searched for by several MPI ranks.

params:
  alignment: {type: file, help: "Aligned sequences, as PHYLIP, FASTA or NEXUS"}
  model: {default: GTR+G, help: The substitution model. MFP lets IQ-TREE choose}
  ranks: {type: int, default: 2, help: How many ranks search}
  seed: {type: int, default: 1}
  options: {type: list, optional: true, help: More options for IQ-TREE}

steps:
  # IQ-TREE 2.0.7 at times hangs after "Sending STOP message to workers". With that version, set `time` and `retries`.
  tree:
    mpi:
      ranks: ${{ params.ranks }}
    tools: [iqtree2-mpi]
    out: {tree: run.treefile, log: run.log}
    # The search depends on the number of ranks. Naming it here makes a change rerun the task.
    run: |
      echo "searching on ${{ params.ranks }} ranks"
      ${{ task.mpi }} iqtree2-mpi -s ${{ params.alignment }} -m ${{ params.model }} \
        -seed ${{ params.seed }} -nt 1 ${{ params.options? }} --prefix run
