"""Runs a classifier on each reading, and tells of each sender's alarms. Its arguments are the model and a port."""

import json
import socket
import sys

import numpy as np
from paho.mqtt import client as paho

from benchmarks.interfaces.scripts import session

model, faulty = session(sys.argv[1]), set()


def on_message(client, _, message):
    sender, content = message.topic.split("/")[1], json.loads(message.payload)
    readings = content if isinstance(content, list) else [content]
    rows = np.array([[one["power"], one["voltage"], one["current"]] for one in readings], np.float32)
    for label, scores in zip(*model.run(None, {"X": rows}), strict=True):
        client.publish("peer/results", json.dumps({"status": "ok", "sender": sender, "classes": scores}))
        if (label == "fault") != (sender in faulty):
            faulty.symmetric_difference_update([sender])
            client.publish("peer/events", json.dumps({"sender": sender, "label": label}), 1)


client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_socket_open = lambda _, __, link: link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.on_connect = lambda *_: client.subscribe("script/+", 1)
client.on_subscribe = lambda *_: print("ready", flush=True)
client.on_message = on_message
client.connect("127.0.0.1", int(sys.argv[2]))
client.loop_forever()
