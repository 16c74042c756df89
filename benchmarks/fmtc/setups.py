"""Federations to cluster, drawn from real data with a seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.datasets import HOME, need
from data.formats.image_folders import IMAGE
from data.formats.registry import read_table
from data.schema.words import words
from data.sources.builtin import load_builtin

ROLES = ["label", "use"]

_NG5 = "comp.graphics rec.motorcycles rec.sport.baseball sci.space talk.politics.mideast"
_REUTERS6 = "earn acq crude trade money-fx interest"


@dataclass(frozen=True)
class Setup:
    sites: list[pd.DataFrame]
    clusters: int

    def write(self, folder: Path) -> dict[str, Any]:
        """Write a file for each site, and return the settings that cluster them."""
        folder.mkdir()
        for number, rows in enumerate(self.sites):
            rows.to_csv(folder / f"{number:02d}.csv", index=False)
        # Pixels and word weights share one unit, as in a built-in set.
        kind = {"text": "text"} if "text" in self.sites[0] else {"standardize": False}
        data = {"path": folder, "target": "label", "split-column": "use", **kind}
        return {"strategy": "fmtc", "fmtc.clusters": self.clusters, "data": data}


Draw: TypeAlias = Callable[[Generator], Setup]


@cache
def _load(name: str) -> pd.DataFrame:
    if name in ("bbc", "newsgroups", "reuters_r8", "webkb4"):
        table = read_table(need(f"{name}.jsonl.xz"))
    else:
        table = load_builtin(name, HOME if name == "digits" else need(f"{name}.npz").parent)
    frame = pd.DataFrame({k: v.tolist() for k, v in table.columns.items() if k != IMAGE})
    if IMAGE in table.columns:
        pixels = table[IMAGE].reshape(len(table), -1)
        frame = frame.join(pd.DataFrame(pixels).rename(columns="p{:04d}".format))
    return frame


def _split(hands: Sequence[pd.DataFrame], rng: Generator) -> Setup:
    """Hold out a random fifth of each site's rows."""
    sites = []
    for hand in hands:
        held_out = rng.permutation(len(hand)) < round(len(hand) / 5)
        sites.append(hand.copy().assign(use=np.where(held_out, "test", "train")))
    return Setup(sites, max(hand["label"].nunique() for hand in hands))


def _dealt(rows: pd.DataFrame, sizes: Sequence[int], rng: Generator) -> Setup:
    hands = np.split(rng.permutation(len(rows)), np.cumsum(sizes))[:-1]
    return _split([rows.iloc[hand] for hand in hands], rng)


def _iid(name: str, sizes: Sequence[int], labels: str = "") -> Draw:
    def draw(rng: Generator) -> Setup:
        rows = _load(name)
        return _dealt(rows[rows["label"].isin(labels.split())] if labels else rows, sizes, rng)

    return draw


def _some(name: str, labels: Sequence[str], each: int, rng: Generator) -> pd.DataFrame:
    rows = _load(name)
    return rows[rows["label"].isin(labels)].groupby("label").sample(each, random_state=rng)


def _reuters6(rng: Generator) -> Setup:
    return _dealt(_some("reuters_r8", _REUTERS6.split(), 250, rng), [100] * 15, rng)


def _webkb4(rng: Generator) -> Setup:
    return _split([rows.drop(columns="site") for _, rows in _load("webkb4").groupby("site")], rng)


def _ng_tasks(rng: Generator) -> Setup:
    """Four sites, each with a comp, a rec, a sci and a talk group of its own."""
    labels = sorted(set(_load("newsgroups")["label"]))
    themes = [[x for x in labels if x.startswith(name)] for name in ("comp", "rec", "sci", "talk")]
    tasks = list(zip(*(theme[:4] for theme in themes), strict=True))
    return _split([_some("newsgroups", task, 75, rng) for task in tasks], rng)


def _mixed(name: str, sites: int, clusters: int, each: int, rng: Generator) -> Setup:
    """Give each site so many rows of each of a few classes, drawn at random."""
    labels = sorted(set(_load(name)["label"]))
    tasks = [rng.choice(labels, clusters, replace=False).tolist() for _ in range(sites)]
    return _split([_some(name, task, each, rng) for task in tasks], rng)


def _bbc_skewed(rng: Generator) -> Setup:
    """Twenty sites, each with 20 articles on each of three topics."""
    topics = [rows.sample(frac=1, random_state=rng) for _, rows in _load("bbc").groupby("label")]
    pools = [iter([rows[at : at + 20] for at in range(0, len(rows), 20)]) for rows in topics]
    choices = [rng.choice(len(pools), 3, replace=False) for _ in range(20)]
    return _split([pd.concat([next(pools[topic]) for topic in own]) for own in choices], rng)


def _vectoriser(setup: Setup, size: int) -> TfidfVectorizer:
    rows = pd.concat(setup.sites)
    options = {"stop_words": "english", "token_pattern": "[a-z]{2,}", "sublinear_tf": True}
    return TfidfVectorizer(max_features=size, **options).fit(rows["text"][rows["use"] == "train"])


def _scrambled(base: Draw, orders: Sequence[int], rng: Generator) -> Setup:
    """Give each site its numbered order of the columns, or of the words. 0 is the true one."""
    setup = base(rng)
    textual = "text" in setup.sites[0]
    if textual:
        names = _vectoriser(setup, 2000).get_feature_names_out().tolist()
    else:
        names = setup.sites[0].columns.drop(ROLES).tolist()
    shuffles = [names, *(rng.permutation(names).tolist() for _ in range(max(orders)))]

    def scramble(rows: pd.DataFrame, order: int) -> pd.DataFrame:
        swap = dict(zip(names, shuffles[order], strict=True))
        if not textual:
            return rows.rename(columns=swap)
        return rows.assign(text=[" ".join(swap.get(w, "") for w in words(t)) for t in rows["text"]])

    return replace(setup, sites=list(map(scramble, setup.sites, orders)))


def _thinned(base: Draw, share: float, rng: Generator) -> Setup:
    """Leave each site a random share of the columns. Text becomes 500 columns of word weights."""
    setup, sites = base(rng), []
    vectoriser = _vectoriser(setup, 500) if "text" in setup.sites[0] else None
    for rows in setup.sites:
        columns = rows.drop(columns=ROLES)
        if vectoriser:
            weights = vectoriser.transform(rows["text"]).toarray().round(4)
            columns = pd.DataFrame(weights, rows.index).add_prefix("w")
        sites.append(columns.sample(frac=share, axis=1, random_state=rng).join(rows[ROLES]))
    return replace(setup, sites=sites)


_BBC, _DIGITS = _iid("bbc", [50] * 20), _iid("digits", [100] * 15)

SETUPS: dict[str, Draw] = {
    "BBC": _BBC,
    "NG5": _iid("newsgroups", [100] * 15, _NG5),
    "Reuters6": _reuters6,
    "WebKB4": _webkb4,
    "NG tasks": _ng_tasks,
    "digits": _DIGITS,
    "Yale": _iid("yale", [55] * 3),
    "MNIST": _iid("mnist", [150] * 20),
    "BBC, skewed": _bbc_skewed,
    "NG, skewed": partial(_mixed, "newsgroups", 12, 4, 30),
    "digits, skewed": partial(_mixed, "digits", 10, 4, 20),
    "BBC, unequal": _iid("bbc", [30] * 8 + [100] * 2 + [400] * 2),
    "BBC, 4 groups": partial(_scrambled, _iid("bbc", [50] * 40), [0, 1, 2, 3] * 10),
    "digits, 3 groups": partial(_scrambled, _DIGITS, [0, 1, 2] * 5),
    "BBC, all scrambled": partial(_scrambled, _BBC, range(1, 21)),
    "BBC, 5 scrambled": partial(_scrambled, _BBC, [0] * 15 + [1, 2, 3, 4, 5]),
    "digits, all scrambled": partial(_scrambled, _DIGITS, range(1, 16)),
    "digits, 5 scrambled": partial(_scrambled, _DIGITS, [0] * 10 + [1, 2, 3, 4, 5]),
    "BBC, 75% of columns": partial(_thinned, _BBC, 0.75),
    "BBC, 50% of columns": partial(_thinned, _BBC, 0.5),
    "digits, 75% of columns": partial(_thinned, _DIGITS, 0.75),
}
