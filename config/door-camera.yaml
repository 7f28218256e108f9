# yaml-language-server: $schema=inferd.schema.json
#
# Reports people at a door, and on its step, from an RTSP camera. See docs/reference/streams.md.
version: 1

sources:
  front:
    url: rtsp://admin@192.168.1.20:554/stream2  # the camera's small stream: enough for people who come this near
    password_file: front.password

models:
  objects:
    file: models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite  # or any detector that knows `person`

streams:
  door:
    source: front
    model: objects
    classes: [person]
    zones:
      step: [[0.3, 0.6], [0.8, 0.6], [0.8, 1.0], [0.3, 1.0]]  # where the feet must be
    snapshot: true
