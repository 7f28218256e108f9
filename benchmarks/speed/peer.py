"""What inferd is measured against: a tuned program for one model, on the same runtime, with OpenCV and paho.

It decodes at reduced size, resizes straight into the input, and thresholds before it dequantises. It checks nothing
and recovers from nothing. Several copies share a subscription.

usage: python peer.py PORT NODE MODEL.tflite {scores,ssd,yolo} THREADS
"""

import json
import socket
import struct
import sys

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from paho.mqtt import client as paho

THRESHOLD, OVERLAP, BEST = 0.4, 0.5, 3
port, node, path, layout, threads = sys.argv[1:]
cv2.setNumThreads(1)
interpreter = Interpreter(model_path=path, num_threads=int(threads))
interpreter.allocate_tensors()
(entry,), exits = interpreter.get_input_details(), interpreter.get_output_details()
input_view, output_views = interpreter.tensor(entry["index"]), [interpreter.tensor(each["index"]) for each in exits]
step, zero = exits[0]["quantization"]
SIDE = int(entry["shape"][1])


def jpeg_size(jpeg):
    at = 2
    while jpeg[at + 1] not in (0xC0, 0xC2):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return struct.unpack_from(">HH", jpeg, at + 5)


def fill_input(jpeg):
    """Gives the picture's place in the input: left, top, width and height."""
    height, width = jpeg_size(jpeg)
    zoom = SIDE / max(width, height)
    across, down = (round(width * zoom), round(height * zoom)) if layout == "yolo" else (SIDE, SIDE)
    shrink = max(by for by in (1, 2, 4, 8) if by == 1 or (width >= by * across and height >= by * down))
    mode = getattr(cv2, f"IMREAD_REDUCED_COLOR_{shrink}", cv2.IMREAD_COLOR)
    small = cv2.resize(cv2.imdecode(np.frombuffer(jpeg, np.uint8), mode), (across, down))
    canvas, left, top = input_view()[0].view(np.uint8), (SIDE - across) // 2, (SIDE - down) // 2
    if layout == "yolo":
        canvas.fill(114)
    cv2.cvtColor(small, cv2.COLOR_BGR2RGB, canvas[top : top + down, left : left + across])
    if entry["dtype"] == np.int8:
        canvas ^= 128
    return left, top, across, down


def read_scores(place, stored):
    best = np.argsort(stored, kind="stable")[: -BEST - 1 : -1].tolist()
    return {"classes": [{"class": number, "score": (int(stored[number]) - zero) * step} for number in best]}


def read_ssd(place, boxes, classes, scores, count):
    found = [
        {"class": int(number), "score": score, "box": [left, top, right, bottom]}
        for (top, left, bottom, right), number, score in zip(
            *(a.tolist() for a in (boxes, classes, scores)), strict=True
        )
        if score >= THRESHOLD
    ]
    return {"detections": found}


def read_yolo(place, table):
    (cells,) = np.nonzero(table[4:].max(0) >= int(np.ceil(THRESHOLD / step + zero)))
    real = (table[:, cells].T.astype(np.float32) - zero) * step
    classes, scores, boxes = real[:, 4:].argmax(1), real[:, 4:].max(1), real[:, :4] * SIDE
    boxes[:, :2] -= boxes[:, 2:] / 2 + place[:2]
    boxes /= place[2:] * 2
    found = []
    for row in cv2.dnn.NMSBoxesBatched(boxes, scores, classes, THRESHOLD, OVERLAP):
        x, y, width, height = boxes[row].tolist()
        found.append({"class": int(classes[row]), "score": float(scores[row]), "box": [x, y, x + width, y + height]})
    return {"detections": found}


read = {"scores": read_scores, "ssd": read_ssd, "yolo": read_yolo}[layout]


def on_message(client, _, message):
    place = None
    if entry["shape"][3] == 3:
        place = fill_input(message.payload)
    else:
        input_view().ravel()[:] = np.frombuffer(message.payload, entry["dtype"])
    interpreter.invoke()
    reply = read(place, *(view()[0] for view in output_views)) | {"status": "ok"}
    client.publish(message.topic.replace("/infer/", "/result/", 1), json.dumps(reply), message.qos)


client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_socket_open = lambda _, __, link: link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.on_connect = lambda *_: client.subscribe(f"$share/peers/inferd/nodes/{node}/infer/#", 1)
client.on_subscribe = lambda *_: print("ready", flush=True)
client.on_message = on_message
client.connect("127.0.0.1", int(port))
client.loop_forever()
