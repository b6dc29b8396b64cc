"""One back end for each kind of batch system. `base.Backend` says what a new one must implement."""
