import logging

from inferd.node.logs import Tidy


def passed(tidy, message):
    record = logging.LogRecord("inferd.node", logging.WARNING, "", 0, "%s", (message,), None)
    return record.getMessage() if tidy.filter(record) else None


def test_a_repeated_error_is_held_back_and_then_counted():
    now = [0]
    tidy = Tidy(lambda: now[0])
    assert sum(bool(passed(tidy, f"worker {number} died")) for number in range(100)) == 5
    assert passed(tidy, "something else") == "something else"
    now[0] = 61
    assert passed(tidy, "worker 7 died") == "worker 7 died (and 95 more like it)"


def test_a_password_in_a_url_never_reaches_the_log():
    assert passed(Tidy(), "cannot open rtsp://admin:p@ss@cam/live") == "cannot open rtsp://cam/live"
