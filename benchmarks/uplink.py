"""What an idle node sends to its broker: python -m benchmarks.uplink

It has a model, a stream and default settings. Takes twelve minutes, and exits 1 at 1 MB a day or more.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.proxy import Proxy

SETTLING_S, MEASURED_S = 60, 660

with tempfile.TemporaryDirectory() as name, Broker(folder := Path(name)) as broker, Bus(broker) as bus:
    models = {"objects": {"file": tflite.colour_detector(folder / "objects.tflite")}}
    streams = {"door": {"source": "mqtt:cameras/door", "model": "objects"}}
    with Proxy(broker) as proxy:
        node = Daemon(folder, proxy, bus, models, streams=streams)
        del node.manifest["node"]["metrics_interval_s"]
        with node:
            time.sleep(SETTLING_S)
            sent = []
            proxy.watch = lambda piece: sent.append(len(piece))
            time.sleep(MEASURED_S)
            daily_mb = sum(sent) * 86400 / MEASURED_S / 2**20
print(f"{daily_mb:.2f} MB of MQTT packets a day")
sys.exit(daily_mb >= 1)
