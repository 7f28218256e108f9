"""Video files, and cameras on loopback."""

import base64
import contextlib
import io
import json
import shutil
import subprocess
import threading
import time
from fractions import Fraction

import av
import pytest
from PIL import Image

from tests.support.broker import free_port, listening
from tests.support.data import ROOT, need
from tests.support.http_server import HttpServer
from tests.support.waiting import until

MEDIAMTX = ROOT / ".cache/mediamtx/bin/mediamtx"


def clip(path, pictures, fps=20, codec="libx264", layout="yuv420p", rotation=0, **options):
    """A video of `pictures`: files' bytes, or RGB arrays. `options` are the encoder's."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, fps, options=options)
        for number, picture in enumerate(pictures):
            image = Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else Image.fromarray(picture)
            if not number:
                stream.width, stream.height, stream.pix_fmt = *image.size, layout
                if rotation:
                    stream.set_display_rotation(rotation)
            file.mux(stream.encode(av.VideoFrame.from_image(image)))
        file.mux(stream.encode())
    return path


class MjpegCamera(HttpServer):
    """Films `scene`, a JPEG that may be changed at any time, and sends nothing while it is None. Use it in a `with`."""

    def __init__(self, scene, fps=20, login=None):
        super().__init__()
        self.scene, self.fps = scene, fps
        self.url = f"http://127.0.0.1:{self.port}/stream"
        self.connections = self.viewers = 0
        self._authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"

    def _serve(self, request):
        if self._authorization not in (None, request.headers["Authorization"]):
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            request.end_headers()
            return
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        request.end_headers()
        self.connections += 1
        self.viewers += 1
        try:
            while self._server is request.server:
                if scene := self.scene:
                    head = b"\r\n--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(scene)
                    request.wfile.write(head + scene)
                time.sleep(1 / self.fps)
        finally:
            self.viewers -= 1

    __enter__ = HttpServer.start

    def __exit__(self, *error):
        self.stop()


class RtspServer:
    """MediaMTX. With `login`, a (user, password), readers need it. `own` are its settings. Use it in a `with`."""

    def __init__(self, folder, login=None, **own):
        if not MEDIAMTX.exists() and not shutil.which("micromamba"):
            pytest.skip("needs MediaMTX, which `make test` installs where there is micromamba")
        need(MEDIAMTX.exists(), "MediaMTX, which `make test` installs")
        self.port, self.process = free_port(), None
        self._settings, self._log = folder / f"mediamtx-{self.port}.yml", folder / f"mediamtx-{self.port}.log"
        reader = {"user": login[0], "pass": login[1]} if login else {"user": "any"}
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            reader | {"permissions": [{"action": "read"}]},
        ]
        settings = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "authInternalUsers": users}
        settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"paths": {"all_others": {}}}
        self._settings.write_text(json.dumps(settings | own))
        self._transport = (settings | own)["rtspTransports"][0]

    def url(self, name, user=None):
        return f"rtsp://{f'{user}@' if user else ''}127.0.0.1:{self.port}/{name}"

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen([MEDIAMTX, self._settings], stdout=log, stderr=log, cwd=self._log.parent)
        until(lambda: self.process.poll() is not None or listening(self.port))
        assert self.process.poll() is None, self._log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def play(self, name, path, start_s=0, laps=1, with_sound=False):
        """Publish a file's own packets in real time, until they or the server end. Gives the thread that does it."""
        thread = threading.Thread(target=self._publish, args=(name, path, start_s, laps, with_sound), daemon=True)
        thread.start()
        return thread

    def wait_published(self, name):
        until(lambda: f"is publishing to path '{name}'" in self._log.read_text())

    def _publish(self, name, path, start_s, laps, with_sound):
        with (
            contextlib.suppress(av.FFmpegError),
            av.open(str(path)) as file,
            av.open(self.url(name), "w", "rtsp", {"rtsp_transport": self._transport}) as server,
        ):
            video, began = file.streams.video[0], time.monotonic() - start_s
            sent = {
                stream: server.add_stream_from_template(stream) for stream in (video, *file.streams.audio[:with_sound])
            }
            lap_s = video.duration * video.time_base if video.duration else Fraction(file.duration, av.time_base)
            for lap in range(laps):
                file.seek(0 if lap else int(start_s * 1e6))
                for packet in file.demux([*sent]):
                    if packet.size:
                        packet.dts += round(lap * lap_s / packet.time_base)
                        packet.pts += round(lap * lap_s / packet.time_base)
                        time.sleep(max(0, began + float(packet.dts * packet.time_base) - time.monotonic()))
                        packet.stream = sent[packet.stream]
                        server.mux(packet)

    __enter__ = start

    def __exit__(self, *error):
        self.kill()
