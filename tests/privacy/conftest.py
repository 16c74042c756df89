import numpy as np
import pandas as pd
import pytest

from fedkin.runtimes.embedded import EmbeddedGrid

from wards import configs


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(60, 8, 240), "bmi": rng.normal(27, 4, 240)}).round(1)
    frame = frame.assign(sex=rng.choice([*"fm"], 240), arm=rng.choice([*"ab"], 240))
    y = (frame["arm"] == "b") * frame["age"] / 10 + rng.normal(size=240)
    return frame.assign(y=y.round(3), site=np.repeat([*"nes"], 80))


@pytest.fixture
def at_nodes(run):
    def at_nodes(frame, strategy, settings=None, **limits):
        given = {"data.path": "@nodes", "strategy": strategy} | (settings or {})
        given |= {} if "data.formula" in given else {"data.target": "y"}
        return run(given, grid=EmbeddedGrid(configs(frame, **limits)))

    return at_nodes
