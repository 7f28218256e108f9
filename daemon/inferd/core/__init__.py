"""The contracts between the packages: values and protocols, with no I/O."""
