"""`inferd.Client`: a node's models from Python, through the broker."""
