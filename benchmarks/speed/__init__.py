"""The figures of docs/design/figures.md. `make performance` runs each module, and then `page`."""
