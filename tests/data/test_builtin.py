import gzip
import io
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import httpx
import numpy as np
import pytest

from base.errors import FedkinError
from data.sources.builtin import MNIST_URL, QMNIST_URL, load_builtin, writers

from support import as_file, blobs


@pytest.fixture(autouse=True)
def published(monkeypatch):
    """Stand in for the publishers, who have what a test puts here."""
    files = {}

    def get(url, **options):
        if url not in files:
            raise httpx.ConnectError("no route")
        return httpx.Response(200, content=files[url])

    monkeypatch.setattr(httpx, "get", get)
    return files


def mnist(**more):
    file = io.BytesIO()
    np.savez(file, x_train=np.ones((3, 28, 28), np.uint8), y_train=[5, 0, 4], **more)
    return file.getvalue()


def qmnist(digits):
    records = [[digit, 4, 2100 + digit, 1, 30 + digit, 9, 0, 0] for digit in digits]
    return gzip.compress(np.append([0x0C02, len(digits), 8], records).astype(">i4").tobytes())


def test_mnist_and_its_writers_are_fetched_once(published, monkeypatch):
    published |= {MNIST_URL: mnist(), QMNIST_URL: qmnist([5, 0, 4])}
    monkeypatch.setattr(
        "data.sources.builtin.MNIST_SHA256", sha256(published[MNIST_URL]).hexdigest()
    )
    home = Path("new/home")
    for _ in range(2):
        assert load_builtin("mnist", home)["label"].tolist() == ["5", "0", "4"]
        assert writers("mnist", home).tolist() == ["writer-2105", "writer-2100", "writer-2104"]
        published.clear()


def test_mnist_that_cannot_be_fetched_comes_with_a_remedy(published):
    with pytest.raises(FedkinError, match=rf"{MNIST_URL} .*no route.* at mnist\.npz by hand"):
        load_builtin("mnist", Path())
    published[MNIST_URL] = mnist()
    with pytest.raises(FedkinError, match="its SHA-256 is"):
        load_builtin("mnist", Path())
    assert not Path("mnist.npz").exists()


def test_writers_in_the_file_need_no_download():
    Path("mnist.npz").write_bytes(mnist(writer_train=[1, 1, 2]))
    assert writers("mnist", Path()).tolist() == ["writer-1", "writer-1", "writer-2"]


@pytest.mark.parametrize(
    "records",
    [qmnist([5, 4, 0]), qmnist([5, 0]), qmnist([5, 0, 4])[:-9], b"<html>"],
    ids=["reordered", "fewer", "cut off", "a page"],
)
def test_writers_of_other_images_are_refused(published, records):
    Path("mnist.npz").write_bytes(mnist())
    published[QMNIST_URL] = records
    with pytest.raises(FedkinError, match=rf"does not give the writers.*{QMNIST_URL}"):
        writers("mnist", Path())


def test_only_mnist_has_writers():
    with pytest.raises(FedkinError, match="Choose another partition"):
        writers("digits", Path())


def test_missing_yale_faces_come_with_their_address():
    with pytest.raises(FedkinError, match=r"needs yale\.npz.*https://\S+/Yale\.mat"):
        load_builtin("yale", Path())


def test_newsgroups_are_fetched_without_their_headers(monkeypatch):
    post = "From: a sender\nSubject: Orbits\nLines: 3\n\nFirst.\n\nSubject: quoted"
    posts = SimpleNamespace(data=[post], target=[1], target_names=["rec.autos", "sci.space"])
    monkeypatch.setattr("sklearn.datasets.fetch_20newsgroups", lambda **options: posts)
    table = load_builtin("newsgroups", Path())
    assert table["text"].tolist() == ["Orbits\nFirst.\n\nSubject: quoted"]
    assert table["label"].tolist() == ["sci.space"]


def test_newsgroups_that_cannot_be_fetched_come_with_a_remedy(monkeypatch):
    def fail(**options):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_20newsgroups", fail)
    with pytest.raises(FedkinError, match=r"no route.*set data\.home"):
        load_builtin("newsgroups", Path())


def test_the_yale_faces(real_data):
    table = load_builtin("yale", real_data)
    assert table["image"].shape == (165, 32, 32)
    assert len(set(table["label"].tolist())) == 15


def test_classes_choose_the_rows_to_deal(run):
    saved = run({"data.classes": "3,8", "data.sites": 4}, strategy="fedavg", rounds=1)
    assert saved.result["model"]["classes"] == 2
    with pytest.raises(FedkinError, match=r"data\.classes names 'ten'.*Choose from '0'"):
        run({"data.classes": "3,ten"})
    with pytest.raises(FedkinError, match="these rows have their sites"):
        run(as_file(blobs()), {"data.classes": "1"})
