# After a change: sudo inferd check /etc/inferd/inferd.yaml && sudo systemctl reload inferd
# Every key is described in /usr/share/doc/inferd/docs/manifest.md.
version: 1

mqtt:
  url: mqtt://127.0.0.1:1883
  # username: porch
  # password_file: ${CREDENTIALS_DIRECTORY}/secret_mqtt    # the file /etc/inferd/secrets/mqtt

models: {}
# models:
#   objects:
#     file: models/ssd.tflite    # in /etc/inferd; the service cannot see /home
