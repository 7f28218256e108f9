"""The process around an engine. See `inferd.core.frames` for what it says and hears."""
