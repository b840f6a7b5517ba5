import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import spikewright as sw


@pytest.fixture
def publisher(records, tmp_path, monkeypatch):
    """A server on this machine laid out like PhysioNet: its folder, and the paths that it was asked for."""
    folder, requests = shutil.copytree(records, tmp_path / "site/mitdb/1.0.0"), []
    sums = [f"{hashlib.sha256(file.read_bytes()).hexdigest()} {file.name}\n" for file in sorted(folder.iterdir())]
    (folder / "SHA256SUMS.txt").write_text("".join(sums) + f"{'0' * 64} ../outside.dat\n{'0' * 64} manual.html\n")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("SPIKEWRIGHT_PHYSIONET", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SPIKEWRIGHT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield folder, requests
        server.shutdown()


def test_a_named_data_set_is_downloaded_once(publisher, records):
    _, requests = publisher
    assert np.array_equal(sw.ecg.load_splits("mitdb").test.x, sw.ecg.load_splits(records).test.x)
    assert len(requests) == 7
    sw.ecg.load_splits("mitdb")
    assert len(requests) == 7


def test_a_corrupt_download_is_not_kept_and_a_retry_fetches_only_the_rest(publisher, tmp_path):
    folder, requests = publisher
    whole = (folder / "101.dat").read_bytes()
    (folder / "101.dat").write_bytes(whole[:-2])
    with pytest.raises(sw.SpikewrightError, match=r"could not download.*101.dat"):
        sw.ecg.load_splits("mitdb")
    assert {file.stem for file in (tmp_path / "cache/mitdb/1.0.0").iterdir() if file.suffix != ".atr"} == {
        "100",
        "SHA256SUMS",
    }
    (folder / "101.dat").write_bytes(whole)
    requests.clear()
    sw.ecg.load_splits("mitdb")
    assert requests == ["/mitdb/1.0.0/101.dat", "/mitdb/1.0.0/101.hea"]


@pytest.mark.usefixtures("publisher")
def test_a_failed_download_says_how_to_work_offline():
    with pytest.raises(sw.SpikewrightError, match=r"(?s)404.*give a folder"):
        sw.ecg.load_splits("svdb")
