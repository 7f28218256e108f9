"""A stream with `fields`. Unlike a camera's frames, no reading gives way to a newer one, and silence ends nothing.

stream      takes a message from the broker into the queue, which outlasts a kill, and tells of its senders
layout      which topics bring which fields
messages    a payload to readings, through `json_messages`, `csv_messages` or `sparkplug`
gathering   one sender's readings to windows: in order, joined, and cut
evaluator   windows to results, in batches
alarms      results to events
pipeline    drives those, live and in a replay
"""
