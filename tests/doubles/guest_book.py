"""A made-up subscriber, whole in one module."""

from inferd.streams.subscribers.base import Subscriber


class GuestBook(Subscriber):
    guests = ()

    def on_event(self, event):
        if event.begins_track:
            self.guests += (f"{event.label} {event.track} at {event.stream}",)

    def state(self):
        return {"guests": self.guests}


subscribe = GuestBook
