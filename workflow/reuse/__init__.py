"""Whether a result may be reused: what its task really used, what that is now, and the decision."""
