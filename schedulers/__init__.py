"""Running attempts on this host or on a cluster. Start with `protocol.Scheduler`.

`combined` routes each attempt to a lane: `local` has two, and `cluster` one, which reaches a batch
system through one of `backends`. To add a batch system, read `backends.base.Backend`.
"""
