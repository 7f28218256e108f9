import time


def until(condition, timeout=60, what=None):
    """Poll until `condition()` is true, and give its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what or condition}"
        time.sleep(0.01)
    return value
