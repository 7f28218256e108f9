"""Snapshots, odd MJPEG, logins, certificates, UDP and turned pictures, from real servers on loopback."""

import io
import itertools
import socketserver
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from inferd.capture import recording
from inferd.capture.http_camera import split_jpegs
from inferd.manifest.addresses import source_url_fault
from inferd.manifest.streams import SourceSpec
from tests.capture.watching import Watcher, certificate, has_digest, still, web_camera
from tests.support.broker import free_port
from tests.support.cameras import RtspServer, clip
from tests.support.waiting import until

CORNER = np.zeros((48, 64, 3), np.uint8)
CORNER[:16, :32] = 255


def saved(pixels, kind="JPEG", **keys):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **keys)
    return file.getvalue()


def grey(level, **keys):
    return saved(np.full((48, 64, 3), level, np.uint8), **keys)


def shows(luma, pixels):
    return luma.shape == pixels.shape[:2] and ((luma > 128) == (pixels[..., 0] > 128)).mean() > 0.98


@pytest.mark.parametrize(("kind", "stated"), [("JPEG", "image/jpeg"), ("PNG", "image/png"), ("JPEG", "text/html")])
def test_a_still_picture_is_polled_at_the_streams_rate_and_a_dropped_request_is_tried_again(kind, stated):
    asked = []

    def answer(request):
        asked.append(time.monotonic())
        return (503, [], []) if len(asked) == 3 else still(saved(CORNER, kind), stated)

    with web_camera(answer) as url:
        watcher = Watcher(url, fps=10)
        assert shows(watcher.lumas(5)[-1], CORNER) and watcher.stopped is None
    assert len(asked) - 3 <= (asked[-1] - asked[0]) * 10
    until(lambda: watcher.stopped)
    assert "Connection refused" in watcher.stopped.problem


@pytest.mark.parametrize(
    "part",
    [
        b"Content-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nJPEG\r\n--123456789000\r\n",  # ESP32-CAM, Tasmota
        b"--other\nContent-Type: image/jpeg\nContent-Length: 7\n\nJPEG\n",
        b"JPEG",
    ],
)
def test_each_jpeg_of_a_stream_is_seen_before_the_next_is_sent(part):
    go_on = threading.Semaphore(0)

    def parts():
        for level in (40, 120, 200):
            yield part.replace(b"LENGTH", b"%d" % len(grey(level))).replace(b"JPEG", grey(level))
            go_on.acquire(timeout=60)

    with web_camera(
        lambda _: (200, [("Content-Type", "multipart/x-mixed-replace;boundary=123456789000")], parts())
    ) as url:
        watcher = Watcher(url, fps=10**6)
        for count, level in enumerate((40, 120, 200), 1):
            assert abs(watcher.lumas(count)[-1].mean() - level) < 2
            go_on.release()
        until(lambda: watcher.stopped)
    assert watcher.stopped.problem == "closed the stream."


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.integers(1, 300), min_size=1), st.binary(max_size=40).filter(lambda junk: b"\xff" not in junk))
def test_jpegs_are_split_wherever_the_network_cuts(sizes, junk):
    thumbnail = b"Exif\0\0" + grey(9)
    jpegs = [grey(10, exif=thumbnail), saved(CORNER, progressive=True), grey(30)[:-2], grey(40)]
    whole = io.BytesIO(junk + jpegs[0] + junk + jpegs[1] + junk + jpegs[2] + jpegs[3] + junk)
    assert [*split_jpegs(itertools.takewhile(bool, map(whole.read, itertools.cycle(sizes))))] == jpegs


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_a_digest_login_works_and_a_wrong_password_is_tried_once(algorithm):
    tries = []

    def answer(request):
        if has_digest(request, algorithm, "p#1"):
            return still(grey(99))
        tries.append(request.headers["Authorization"])
        return 401, [("WWW-Authenticate", f'Digest realm="cam", nonce="n0nce", qop="auth", algorithm={algorithm}')], []

    with web_camera(answer) as url:
        assert "401 Unauthorized. Check the user" in Watcher(url.replace("//", "//admin:wrong@")).problem()
        assert len([*filter(None, tries)]) == 1
        assert Watcher(url.replace("//", "//admin:p%231@")).lumas(8)


def test_an_rtsp_login_that_ffmpeg_cannot_give_is_named():
    class Refusing(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                if line.lower().startswith(b"cseq"):
                    offer = b'WWW-Authenticate: Digest realm="cam", nonce="1", algorithm="SHA-256"\r\n'
                    self.wfile.write(b"RTSP/1.0 401 Unauthorized\r\n" + line + offer + b"\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        problem = Watcher(f"rtsp://admin:right@127.0.0.1:{server.server_address[1]}/live").problem()
        server.shutdown()
    assert "SHA-256 Digest" in problem and "password_file" not in problem


def check_certificates(url, folder, own):
    first, verified = Watcher(url), Watcher(url, ca_file=own)
    other = certificate(folder, "other")[0]
    assert "certificate that was refused" in Watcher(url, ca_file=other).problem()
    assert "No such file" in Watcher(url, ca_file=str(folder / "absent.pem")).problem()
    assert first.lumas() and verified.lumas() and first.trusted == Path(own).read_text()
    assert Watcher(url, known=first.trusted).lumas()
    for known in (Path(other).read_text(), "system"):
        assert "If you changed it, delete" in Watcher(url, known=known).problem()
    assert Watcher(url, known="system", verify=False).lumas()


def test_https_is_verified_with_ca_file_and_pinned_without(tmp_path):
    own = certificate(tmp_path, "own")
    with web_camera(lambda _: still(grey(99)), own) as url:
        check_certificates(url, tmp_path, own[0])
    named = certificate(tmp_path, "named", "camera.example")
    with web_camera(lambda _: still(grey(99)), named) as url:
        assert "`verifyhost`" in Watcher(url, ca_file=named[0]).problem()
        assert Watcher(url, ca_file=named[0], options={"verifyhost": "camera.example"}).lumas()
    with (
        web_camera(lambda _: still(grey(99))) as plain,
        web_camera(lambda _: (302, [("Location", plain)], []), own) as url,
    ):
        assert "not https://" in Watcher(url, ca_file=own[0]).problem()
        assert "not https://" in Watcher(url).problem() and Watcher(url, verify=False).lumas()


@pytest.fixture
def film(tmp_path):
    return clip(tmp_path / "film.mp4", [CORNER] * 40, g="5", bf="0")


def test_rtsps_is_verified_with_ca_file_and_pinned_without(tmp_path, film):
    own, port = certificate(tmp_path, "own"), free_port()
    tls = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
    with RtspServer(tmp_path, **tls, rtspServerCert=own[0], rtspServerKey=own[1]) as server:
        server.play("live", film, laps=100)
        server.wait_published("live")
        check_certificates(f"rtsps://127.0.0.1:{port}/live", tmp_path, own[0])


def test_rtsp_that_offers_only_udp_just_works(tmp_path, film):
    even = free_port() // 2 * 2
    ports = {"rtpAddress": f"127.0.0.1:{even}", "rtcpAddress": f"127.0.0.1:{even + 1}"}
    with RtspServer(tmp_path, rtspTransports=["udp"], **ports) as server:
        server.play("live", film, laps=100)
        server.wait_published("live")
        assert shows(Watcher(server.url("live")).lumas()[0], CORNER)
        assert Watcher(server.url("live"), options={"rtsp_transport": "tcp"}).problem()


def turned_clip(path, degrees=0, hflip=False, aspect=None):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 10)
        stream.width, stream.height = 64, 48
        stream.set_display_rotation(degrees, hflip=hflip)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for _ in range(3):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(CORNER)))
        file.mux(stream.encode())
    return path


def test_a_recording_whose_maker_is_named_in_another_encoding_plays(tmp_path):
    path = turned_clip(tmp_path / "latin.mkv")
    written = path.read_bytes()
    assert b"Lavf" in written
    path.write_bytes(written.replace(b"Lavf", "Café".encode("latin-1")))
    assert len([*recording.frames(path, None, 50)]) == 3


@pytest.mark.parametrize(
    ("degrees", "hflip", "rotate"), [*itertools.product((0, 90, 180, 270), (False, True), (0, 90, 180))]
)
def test_a_display_matrix_and_rotate_turn_the_picture_as_a_player_would(tmp_path, degrees, hflip, rotate):
    expected = np.rot90(CORNER, degrees // 90)
    expected = np.rot90(expected[:, ::-1] if hflip else expected, -rotate // 90)
    path = turned_clip(tmp_path / "turned.mp4", degrees, hflip)
    frames = [frame for frame, _ in recording.frames(path, SourceSpec(url="x", rotate=rotate), 50)]
    assert len(frames) == 3 and all(frame.planes[0].line_size > 0 for frame in frames)
    assert shows(frames[-1].to_ndarray(format="gray"), expected)


@pytest.mark.parametrize(("aspect", "repeats"), [(Fraction(2), (1, 2)), (Fraction(1, 2), (2, 1))])
def test_pixels_are_made_square_before_the_picture_is_turned(tmp_path, aspect, repeats):
    watcher = Watcher(turned_clip(tmp_path / "wide.mp4", aspect=aspect), rotate=270)
    assert shows(watcher.lumas()[0], np.rot90(CORNER.repeat(repeats[0], 0).repeat(repeats[1], 1)))


@pytest.mark.parametrize("options", [{"hwaccel": "none-such"}, {"vcodec": "none-such"}, {"vcodec": "mjpeg"}])
def test_a_decoder_that_cannot_be_used_gives_way_to_software_and_says_so(tmp_path, options):
    watcher = Watcher(turned_clip(tmp_path / "plain.mp4"), options=options)
    assert shows(watcher.lumas()[0], CORNER)
    until(lambda: watcher.notices)
    assert f"in software, since {next(iter(options.values()))} cannot be used" in watcher.notices[0]


def test_a_decoder_that_can_be_used_takes_over_at_a_key_frame(tmp_path):
    path = clip(tmp_path / "vp9.mkv", [CORNER] * 12, codec="libvpx-vp9", g="4")
    watcher = Watcher(path, options={"vcodec": "libvpx-vp9"})
    until(lambda: watcher.stopped)
    assert watcher.notices == () and watcher.frames[-1][0] - watcher.frames[0][0] > 0.3
    assert shows(watcher.lumas()[-1], CORNER)


@pytest.mark.parametrize("password", ["1234#ab", "1234/ab", "80?x", "#ab", "p@ss#1", "p@ss/1", "ab#1"])
def test_a_password_that_cuts_the_url_is_refused_without_being_quoted(password):
    fault = source_url_fault(f"rtsp://admin:{password}@192.168.1.20:554/live")
    assert "password" in fault and password not in fault


@pytest.mark.parametrize(
    "url",
    ["http://cam:81/x?user=a@b.c", "rtsp://a:b@10.0.0.2:554/x@y", "rtsp://cam/live@1", "rtsp://admin:1234%23ab@cam/"],
)
def test_an_at_sign_elsewhere_is_no_password(url):
    assert source_url_fault(url) is None
