"""Data and grids that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import Error, Message

from fedkin.runtimes.embedded import EmbeddedGrid
from strategies import wire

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


def weights_of(run):
    """Return every site's parameters as one row."""
    return np.array(
        [np.concatenate([p.ravel() for p in run.parameters(site).values()]) for site in run.sites]
    )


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


class ReversingGrid(EmbeddedGrid):
    def send_and_receive(self, messages, *, timeout=None):
        return super().send_and_receive(messages)[::-1]


class StoppedError(Exception):
    pass


class StoppingGrid(EmbeddedGrid):
    """Stops the run after so many exchanges."""

    def __init__(self, exchanges, nodes=1):
        super().__init__(nodes)
        self.left = exchanges

    def send_and_receive(self, messages, *, timeout=None):
        if not self.left:
            raise StoppedError
        self.left -= 1
        return super().send_and_receive(messages)


class FaultyGrid(EmbeddedGrid):
    """Passes the replies of the node that hosts `site` through `fault`, in the given rounds."""

    def __init__(self, nodes, site, rounds, fault):
        super().__init__(nodes)
        self.site, self.rounds, self.fault = site, rounds, fault

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for sent, reply in zip(messages, super().send_and_receive(messages), strict=True):
            header = wire.read_header(sent.content)
            if self.site in header.get("sites", []) and header["stamp"]["round"] in self.rounds:
                reply = self.fault(sent, reply)
            replies += [reply] if reply else []
        return replies


def silence(sent, reply):
    return None


def crash(sent, reply):
    return Message(Error(2, "Traceback:\nMemoryError: out of memory"), reply_to=sent)
