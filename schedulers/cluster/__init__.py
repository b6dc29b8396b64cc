"""Running tasks on any cluster. Start with `lane.ClusterScheduler`.

An attempt waits in `packing`, is sent by `dispatcher` as files in `spool`, and is followed by `tracker`
as part of a `job`. An earlier job is one that a previous run left behind, and that this run may adopt.
"""
