# yaml-language-server: $schema=inferd.schema.json
#
# Reports alarms, breaking glass and animals, from a microphone that publishes PCM. See docs/reference/sound.md.
version: 1

models:
  sounds:
    file: models/yamnet_audio_classifier_with_metadata.tflite

streams:
  hall:
    source: mqtt:house/hall/pcm  # 16-bit little-endian mono, in messages of any length
    model: sounds
    sample_rate_hz: 16000
    hop: 8000                    # half a second, so that no short sound falls between two windows
    classes: ["Smoke detector, smoke alarm", Glass, Dog, Cat]
    threshold: 0.5
