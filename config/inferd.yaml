# yaml-language-server: $schema=inferd.schema.json
#
# A manifest to start from. docs/reference/manifest.md describes every key, and `inferd check inferd.yaml` tries it.
version: 1

# node:
#   name: porch                         # default: the host name

mqtt:
  url: mqtt://127.0.0.1:1883
  # username: porch
  # password_file: /etc/inferd/password

models:
  # `inferd inspect FILE` prints an entry for your own model. Paths start at this file's folder.
  # objects:
  #   file: ssd.tflite
  #   edgetpu_file: ssd_edgetpu.tflite  # used while a Coral is plugged in
  #   labels: coco.txt
  #   threshold: 0.5

  # Needs no file, so a new node has something to answer.
  nms:
    task: nms
