"""The back end for any batch system that has a DRMAA library. Start with `backend.Drmaa`."""
