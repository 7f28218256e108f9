# yaml-language-server: $schema=inferd.schema.json
#
# Hears "okay Nabu" on this machine's microphone. The model is from github.com/esphome/micro-wake-word-models, and any
# other of its version 2 fits too. See docs/reference/sound.md.
version: 1

sources:
  microphone: {url: "alsa:default"}  # or a name from `arecord -L`; or mqtt:rooms/+/pcm, for microphones that publish

models:
  wake:
    file: models/okay_nabu.tflite
    features: micro_wake_word
    labels: [okay nabu]

streams:
  kitchen:
    source: microphone
    model: wake
    smooth: 5             # `sliding_window_size` in the model's .json
    threshold: 0.97       # its `probability_cutoff`
    leave_after_ms: 1000  # then it can be heard again
