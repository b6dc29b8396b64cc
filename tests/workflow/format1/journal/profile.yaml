store: store
