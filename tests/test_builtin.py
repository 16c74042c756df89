from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import pytest

from data.builtin import load_builtin
from data.errors import FedkinError

from support import as_file, blobs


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
