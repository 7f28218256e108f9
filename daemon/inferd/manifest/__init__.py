"""The YAML manifest, read into typed values."""
