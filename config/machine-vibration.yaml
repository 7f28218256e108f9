# yaml-language-server: $schema=inferd.schema.json
#
# Reports machines that shake unusually, from readings such as {"x": 0.02, "y": -0.01, "z": 0.98}. See docs/streams.md.
version: 1

models:
  normal:
    file: models/vibration_autoencoder.tflite  # your own, trained on the machine running well; its input is [1, 128, 3]
    task: anomaly
    threshold: 0.05                            # just above the `score` that the live results show on a good day

streams:
  machines:
    source: mqtt:plant/+/vibration
    model: normal
    fields: [x, y, z]
    window: 128
    hop: 64
    leave_after_ms: 2000
