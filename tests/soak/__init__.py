"""Long runs against a real daemon and broker: `python -m tests.soak`. The test suite runs a short form of each."""
