"""Scenes for a stream that Home Assistant watches."""

import time

from tests.support.tflite import picture
from tests.support.waiting import until

AWKWARD = "{{ 7 * 7 }}'\"\\ é鳥"  # a label
EMPTY = picture("grey")
ON_THE_STEP = picture("grey", boxes=[("red", (0.125, 0.25, 0.375, 0.875))])
AWKWARD_ELSEWHERE = picture("grey", boxes=[("lime", (0.625, 0.25, 0.875, 0.875))])


def film(bus, topic, scene, condition):
    """Be a camera that sees `scene` until `condition()` is true."""

    def frame():
        bus.publish(topic, scene)
        time.sleep(0.04)
        return condition()

    return until(frame)
