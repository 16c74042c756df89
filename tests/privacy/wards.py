"""Small sites with every kind of column, and nodes that hold one each."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

CODEBOOK = """column,low,high,levels
x,-4,4,
day,2024-01-01,2025-01-01,
kind,,,red|green|blue
y,-12,12,
ill,,,no|yes
"""


def wards(sites=4, rows=60, seed=0):
    rng, count = np.random.default_rng(seed), sites * rows
    site = np.repeat(range(sites), rows)
    frame = pd.DataFrame({"x": rng.normal(size=count), "site": [f"s{at}" for at in site]})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=count), "D")
    frame["kind"] = rng.choice(["red", "green", "blue"], count)
    signal = 2 * frame["x"] + (frame["kind"] == "red") + rng.normal(0, 0.5, sites)[site]
    frame["y"] = signal + rng.normal(size=count)
    return frame.assign(ill=np.where(signal + rng.logistic(size=count) > 0, "yes", "no"))


def private(epsilon=4, target="y"):
    Path("codebook.csv").write_text(CODEBOOK)
    data = {"codebook": "codebook.csv", "target": target, "features": "x,day,kind"}
    return {"strategy": "mixed", "privacy.epsilon": epsilon, "data": data}


def configs(frame, folder="sites", **limits):
    """Write each site's file. With any limits, a node also gets a folder for its state."""
    Path(folder).mkdir(exist_ok=True)
    found = []
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(path := Path(folder, f"{site}.csv"), index=False)
        own = {name.replace("_", "-"): value for name, value in limits.items()}
        if limits:
            (state := Path(folder, site)).mkdir(exist_ok=True)
            own["state"] = str(state.absolute())
        found.append({"site": site, "data": str(path.absolute())} | own)
    return found


class Tap(EmbeddedGrid):
    """Keeps each request with its reply. `meddle` may change a request on its way."""

    def __init__(self, nodes, meddle=None):
        super().__init__(nodes)
        self.seen, self._meddle = [], meddle

    def answer(self, sent):
        if self._meddle:
            self._meddle(sent)
        self.seen.append((sent, reply := super().answer(sent)))
        return reply

    def of(self, step):
        return [x for x in self.seen if wire.read_header(x[0].content).get("step") == step]

    @property
    def said(self):
        return [reply.content["header"]["json"] for _, reply in self.seen]


def rewritten(message, change):
    """Let `change` edit a message's header in place."""
    change(header := wire.read_header(message.content))
    message.content["header"] = wire.pack(header)["header"]
    return message
