"""Fixed samples of real data, so that a seed deals them anew and nothing is encoded twice."""

from functools import cache
from typing import TypeAlias

import numpy as np

from base.arrays import Array, Json
from benchmarks.datasets import HOME, need
from data.formats.image_folders import IMAGE
from data.formats.registry import read_table
from data.sources.builtin import load_builtin

Columns: TypeAlias = dict[str, Array]

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"
TASKS = "NG tasks"
_NG5 = "comp.graphics rec.motorcycles rec.sport.baseball sci.space talk.politics.mideast"


def take(rows: Columns, which: Array) -> Columns:
    return {name: cells[which] for name, cells in rows.items()}


@cache
def sample(name: str) -> Columns:
    if name == "digits":
        digits = load_builtin(name, HOME)
        return take({"label": digits["label"], IMAGE: digits[IMAGE]}, np.arange(1500))
    table = read_table(need("bbc.jsonl.xz" if name == "BBC" else "newsgroups.jsonl.xz"))
    rows = {column: np.array(table[column].tolist(), object) for column in ("label", "text")}
    labels, each = sorted(set(rows["label"])), 100
    if name == "NG5":
        labels, each = _NG5.split(), 200
    if name == TASKS:  # four groups of each theme, in the order of their sites
        themes = [[x for x in labels if x.startswith(y)] for y in ("comp", "rec", "sci", "talk")]
        labels, each = [theme[site] for site in range(4) for theme in themes], 40
    rng = np.random.default_rng(0)
    drawn = [rng.permutation(np.flatnonzero(rows["label"] == x))[:each] for x in labels]
    return take(rows, np.concatenate(drawn))


def dealt(name: str, size: int, seed: int) -> dict[str, Columns]:
    """Deal the whole sample out, and mark a fifth of each site's rows for testing."""
    rows, rng = sample(name), np.random.default_rng(seed)
    count = len(rows["label"])
    hands = (np.arange(count) if name == TASKS else rng.permutation(count)).reshape(-1, size)
    use = np.where(np.arange(size) < size // 5, "test", "train")
    return {
        f"{at:02d}": take(rows, rng.permutation(hand)) | {"use": use}
        for at, hand in enumerate(hands)
    }


def settings(name: str, encoded: bool) -> Json:
    text, model = ("", IMAGE_MODEL) if name == "digits" else ("text", TEXT_MODEL)
    roles = {"target": "label", "split-column": "use", "text": text}
    return {"data": roles | {"encoder": model * encoded}}
