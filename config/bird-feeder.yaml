# yaml-language-server: $schema=inferd.schema.json
#
# Finds birds in the JPEGs that ESP32 cameras publish, and names each one's species. See docs/reference/streams.md.
version: 1

models:
  objects:
    file: models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite
  species:
    file: models/mobilenet_v2_1.0_224_inat_bird_quant.tflite
    labels: models/inat_bird_labels.txt
    max_results: 3

streams:
  feeders:
    source: mqtt:garden/+/jpeg  # each camera gets its own state
    model: objects
    classes: [bird]
    then: {bird: species}
    leave_after_ms: 10000       # a bird behind the feeder is still the same visit
    snapshot: true
