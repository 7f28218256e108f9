"""The figures of docs/performance.md. `make performance` runs each module, and then `page`."""
