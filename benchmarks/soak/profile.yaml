# Copies take long enough to be cut short.
publish: {mode: copy}
