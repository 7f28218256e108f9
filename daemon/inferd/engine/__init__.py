"""Tasks joined to an accelerator: what a worker runs, and what runs a model in this process."""
