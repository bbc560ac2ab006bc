"""Downloads, from a server on loopback."""

import hashlib
import os
import sys
import threading
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import data_files as files
import pytest

from paperlib import load_dataset
from paperlib.data import download, published
from paperlib.errors import DataError, DataMissingError
from paperlib.hfc import authors

DATA = files.sample((32, 32, 3))
CONTENT = files.tarred(files.cifar_python(DATA))["archive.tar.gz"]
MD5 = hashlib.md5(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """The first part of a path says how to misbehave."""

    def do_GET(self):
        manner = self.path.split("/")[1]
        self.server.requests[manner] += 1
        if manner == "silent":
            return self.server.closing.wait()
        if manner.isdecimal():
            return self.send_error(int(manner))
        if manner == "flaky" and self.server.requests[manner] < 3:
            return self.send_error(503)
        body = b"<html>Sign in</html>" if manner == "page" else CONTENT
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if manner == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("PAPERLIB_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.closing = Counter(), threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.closing.set()
        running.shutdown()


def test_bad_mirrors_are_passed_over(server, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(download, "TIMEOUTS", 0.3)
    urls = [f"{server.url}/{manner}" for manner in ("silent", "403", "page", "cut", "good")]
    assert download.fetch(urls, f"md5:{MD5}", tmp_path / "file").read_bytes() == CONTENT
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert "100%" in capsys.readouterr().err


def test_a_failure_is_retried(server, tmp_path):
    assert download.fetch([f"{server.url}/flaky"], f"md5:{MD5}", tmp_path / "file").exists()
    assert server.requests["flaky"] == 3


@pytest.mark.parametrize(
    ("manner", "cause"),
    [
        ("page", "does not match the known hash"),
        ("cut", "IncompleteRead"),
        ("404", "Not Found"),
        ("429", "Too Many Requests"),
    ],
)
def test_a_failed_download_leaves_no_file_and_says_what_to_do(server, tmp_path, manner, cause):
    with pytest.raises(DataMissingError, match=f"{cause}.*\nDownload {server.url}.*save it as"):
        download.fetch([f"{server.url}/{manner}"], f"md5:{MD5}", tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_each_mirror_gives_its_own_cause(server, tmp_path):
    with pytest.raises(DataMissingError, match=r"Not Found.*\n.*Too Many Requests"):
        download.fetch([f"{server.url}/404", f"{server.url}/429"], f"md5:{MD5}", tmp_path / "file")


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [("http://", "proxy URL"), ("http://me:secret@127.0.0.1:99999", "Failed to parse")],
)
def test_a_faulty_proxy_is_named_without_its_password(server, monkeypatch, tmp_path, proxy, cause):
    monkeypatch.setenv("no_proxy", "example.invalid")
    monkeypatch.setenv("http_proxy", proxy)
    with pytest.raises(DataMissingError, match=cause) as raised:
        download.fetch([f"{server.url}/good"], f"md5:{MD5}", tmp_path / "file")
    assert "secret" not in str(raised.value) and not server.requests


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_a_download_is_as_readable_as_any_new_file(server, tmp_path, umask, mode):
    earlier = os.umask(umask)
    try:
        path = download.fetch([f"{server.url}/good"], f"md5:{MD5}", tmp_path / "file")
    finally:
        os.umask(earlier)
    assert path.stat().st_mode & 0o777 == mode


def test_a_data_set_is_downloaded_once(server, monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path / "new"))
    local = {"mirrors": (f"{server.url}/good/",), "files": (("cifar-10-python.tar.gz", MD5),)}
    monkeypatch.setitem(
        published.PUBLISHED, "cifar10", replace(published.PUBLISHED["cifar10"], **local)
    )
    for _ in range(2):
        files.assert_holds(load_dataset("cifar10"), DATA)
    assert server.requests["good"] == 1


def test_the_authors_files_are_pinned(server, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path))
    monkeypatch.setattr(authors, "URL", f"{server.url}/good/")
    assert authors.summary("branch_weights", authors.branch_weights) == authors.summary(
        "branch_weights"
    )
    assert "not available" in capsys.readouterr().out and server.requests["good"] == 3
    files.write(tmp_path, {"hfc-authors/summary_info.xlsx": CONTENT})
    with pytest.raises(DataError, match="not the authors' file"):
        authors.summary("branch_weights", authors.branch_weights)
