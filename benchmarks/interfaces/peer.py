"""Serves one ONNX model with paho or aiohttp. Its arguments are the model, an MQTT port or 0, and an HTTP port."""

import base64
import json
import socket
import sys

import msgspec
import numpy as np
from aiohttp import web
from paho.mqtt import client as paho

from benchmarks.interfaces.scripts import session

model = session(sys.argv[1])
name = model.get_inputs()[0].name


def answer(payload):
    packed = payload[0] > 127
    request = msgspec.msgpack.decode(payload) if packed else json.loads(payload)
    outputs = model.run(None, {name: np.array(request["inputs"][0], np.float32)})
    if not request.get("binary"):
        label = int(outputs[0][0])
        return json.dumps({"status": "ok", "classes": [{"class": label, "score": outputs[1][0][label]}]}).encode()
    if packed:
        return msgspec.msgpack.encode({"status": "ok", "data": outputs[0].data.cast("B")})
    return json.dumps({"status": "ok", "data": base64.b64encode(outputs[0]).decode()}).encode()


async def post(request):
    return web.Response(body=answer(await request.read()), content_type="application/json")


client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_socket_open = lambda _, __, link: link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.on_connect = lambda *_: client.subscribe("inferd/nodes/peer/infer/#")
client.on_subscribe = lambda *_: print("ready", flush=True)
client.on_message = lambda _, __, asked: client.publish(
    asked.topic.replace("/infer/", "/result/"), answer(asked.payload)
)
if sys.argv[2] != "0":
    client.connect("127.0.0.1", int(sys.argv[2]))
    client.loop_forever()
app = web.Application()
app.add_routes([web.post("/infer/m", post)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[3]), access_log=None, print=lambda _: print("ready", flush=True))
