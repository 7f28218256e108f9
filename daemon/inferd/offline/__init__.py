"""Models and streams run on files, with no broker: what `infer`, `replay`, `check` and `bench` do."""
