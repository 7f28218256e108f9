# yaml-language-server: $schema=inferd.schema.json
#
# Reports machines that hum or rattle unusually. Each publishes one axis at 16 kHz, as {"x": [0.002, -0.001, ...]}.
# See docs/reference/sensors.md, also for CSV, packed numbers and several axes.
version: 1

models:
  normal:
    file: models/ad01_int8.tflite  # MLPerf Tiny's autoencoder, which knows toy cars. Train one like it on your machines
    task: anomaly
    features: mlperf_anomaly

streams:
  machines:
    source: mqtt:plant/+/vibration
    model: normal
    fields: [x]
    hop: 2560         # each frame is scored once
    smooth: 12        # about two seconds
    baseline_s: 3600  # each machine learns its own threshold in its first hour, so it should be running well then
