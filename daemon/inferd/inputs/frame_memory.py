"""Reading video frames from the shared memory that a capture process writes."""

import mmap
import os

from inferd.core.jobs import Frame
from inferd.errors import InferenceError, Status
from inferd.util.memory_file import open_shared


def frame_planes(frame: Frame) -> memoryview:
    """A frame's planes, mapped for as long as the view lives.

    No mapping outlives its job, so a buffer that was replaced is freed at once, even in a worker that then stays idle.
    """
    size = frame.width * frame.height + 2 * ((frame.width + 1) // 2) * ((frame.height + 1) // 2)
    lead = frame.offset % mmap.ALLOCATIONGRANULARITY
    try:
        descriptor = open_shared(frame.path)
        try:
            mapping = mmap.mmap(descriptor, lead + size, access=mmap.ACCESS_READ, offset=frame.offset - lead)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise InferenceError(Status.UNAVAILABLE, f"the frame is gone, as when its source reopens: {error}") from None
    return memoryview(mapping)[lead:]
