"""Data and grids that several test files use."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import Error, Message

from models.families.registry import family_for

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent

#: Settings under which a model acts on the file's own numbers, and all rows are fitted.
RAW = {"data.standardize": False, "data.test": 0, "data.validation": 0}


def regressions(weights, rows=20, noise=0.1, seed=0):
    """Return a site for each row of `weights`, whose last entry is the intercept."""
    rng = np.random.default_rng(seed)
    frames = []
    for site, (w, count) in enumerate(
        zip(weights, np.broadcast_to(rows, len(weights)), strict=True)
    ):
        x = rng.normal(size=(count, len(w) - 1))
        y = x @ w[:-1] + w[-1] + noise * rng.normal(size=count)
        frames.append(pd.DataFrame(x).add_prefix("x").assign(y=y, site=f"s{site:02d}"))
    return pd.concat(frames, ignore_index=True)


def blobs(sites=8, rows=30, columns=40, spread=1.0, clusters=3, seed=0):
    """Return sites whose rows lie around the same centres. `y` is a row's true cluster."""
    rng = np.random.default_rng(seed)
    names = np.repeat([f"s{site:02d}" for site in range(sites)], rows)
    labels = rng.integers(clusters, size=len(names))
    x = rng.normal(size=(clusters, columns))[labels]
    x += spread * rng.normal(size=x.shape)
    return pd.DataFrame(x).add_prefix("x").assign(y=labels, site=names)


def loss_of(classes):
    """Return the fields of a dense model's loss."""
    family = family_for("classification" if classes else "regression", one_logit=classes == 2)
    return {"classes": classes, "family": family}


def as_file(frame, path="sites.csv"):
    """Write the rows as one file, and return the settings that read it."""
    frame.to_csv(path, index=False)
    return {"data.path": Path(path).absolute(), "data.site-column": "site", "data.target": "y"}


def as_folder(texts, path="sites"):
    """Write a file for each site, and return the settings that read them."""
    Path(path).mkdir()
    for name, text in texts.items():
        Path(path, name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return {"data.path": Path(path).absolute(), "data.target": "y"}


def designs(frame):
    """Return each site's features, with a column of ones, and its targets."""
    return [
        (np.column_stack([rows.filter(regex="^x"), np.ones(len(rows))]), rows["y"].to_numpy())
        for _, rows in frame.groupby("site")
    ]


def command(*words, **options):
    environment = os.environ | options.pop("env", {})
    return subprocess.run(
        [str(word) for word in words],
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        env=environment,
        **options,
    )


def wait_until(condition, seconds=120, pause=0.1):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(pause)


def crash(sent, reply):
    return Message(Error(2, "Traceback:\nMemoryError: out of memory"), reply_to=sent)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
