# docker compose -f packaging/compose.yaml up. Keep only the devices that the host has.
services:
  inferd:
    build: {context: .., dockerfile: Containerfile}
    restart: unless-stopped
    init: true
    stop_grace_period: 40s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The host's numbers for the groups that own the devices: getent group video plugdev
    group_add: ["44", "46"]
    devices:
      - /dev/hailo0
      - /dev/video0
    # A USB accelerator changes its node when it takes its firmware, so the whole bus goes in.
    device_cgroup_rules: ["c 189:* rwm"]
    volumes:
      - /etc/inferd:/etc/inferd:ro
      - state:/var/lib/inferd
      - /dev/bus/usb:/dev/bus/usb
      # The host's own HailoRT, which matches its driver. Its Python must be the image's. The library's name varies.
      - /usr/lib/python3/dist-packages/hailo_platform:/usr/lib/python3/dist-packages/hailo_platform:ro
      - /usr/lib/libhailort.so.4.23.0:/usr/lib/libhailort.so.4.23.0:ro

volumes:
  state:
