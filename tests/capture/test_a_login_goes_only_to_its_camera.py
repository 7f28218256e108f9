import pytest

from tests.capture.test_cameras_are_taken_as_they_are import CORNER
from tests.capture.watching import Watcher, certificate, still, web_camera
from tests.support import tflite
from tests.support.broker import free_port
from tests.support.cameras import RtspServer, clip
from tests.support.waiting import until


def asks_for_a_login(heard):
    def answer(request):
        if not (login := request.headers["Authorization"]):
            return 401, [("WWW-Authenticate", "Basic")], []
        heard.append(login)
        return still(tflite.picture("red"))

    return answer


@pytest.mark.parametrize("system_trusts", [False, True])
def test_another_certificate_gets_no_login_even_after_a_restart_until_it_is_accepted(serve, tmp_path, system_trusts):
    own, other, port, heard = certificate(tmp_path, "own"), certificate(tmp_path, "other"), free_port(), []
    models = {"objects": {"file": tflite.colour_detector(tmp_path / "m.tflite")}}
    streams = {"door": {"source": f"https://admin:sesame@127.0.0.1:{port}/", "model": "objects"}}
    with web_camera(asks_for_a_login([]), own, port):
        node = serve(models, streams=streams, env={"SSL_CERT_FILE": own[0]} if system_trusts else {})
        node.info(lambda info: info["streams"]["door"]["health"] == "ok" and not info["problems"])
        node.stop()
    (pin,) = (node.state_dir / "certificates").iterdir()
    assert pin.read_text().endswith("system") == system_trusts
    with web_camera(asks_for_a_login(heard), other, port):
        info = node.start().info(lambda info: info["streams"]["door"]["health"] == "failed")
        assert f"delete {pin}" in str(info["problems"]) and not heard
        pin.unlink()
        until(lambda: heard)


def test_a_pin_holds_for_rtsps_whatever_its_name_and_an_expired_one_gets_no_login(tmp_path):
    film = clip(tmp_path / "film.mp4", [CORNER] * 40, g="5", bf="0")
    for days_ago in (0, 9):
        own, port = certificate(tmp_path, "own", "camera.example", days_ago), free_port()
        tls = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
        with RtspServer(tmp_path, **tls, rtspServerCert=own[0], rtspServerKey=own[1]) as server:
            server.play("live", film, laps=100)
            server.wait_published("live")
            assert Watcher(f"rtsps://127.0.0.1:{port}/live").lumas()
            problem = Watcher(f"rtsps://admin:sesame@127.0.0.1:{port}/live").problem()
            assert "`verify: false`" in problem if days_ago else problem is None


def test_hls_with_a_login_is_refused_unless_the_check_is_turned_off(tmp_path):
    part, asked = clip(tmp_path / "part.ts", [CORNER] * 10).read_bytes(), []
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n"

    def answer(request):
        asked.append(request.path)
        return still(part, "video/mp2t") if ".ts" in request.path else still(playlist, "application/x-mpegURL")

    with web_camera(answer, certificate(tmp_path, "own")) as url:
        with_login = url.replace("//", "//admin:sesame@")
        assert "HLS" in Watcher(with_login).problem() and "/part.ts" not in asked
        assert Watcher(with_login, verify=False).lumas() and Watcher(url).lumas()
