"""A node's large sites run in threads, and give what they give one by one."""

import threading

import numpy as np
import pandas as pd
import pytest

import fedkin
from client_app import running
from strategies.engine import parallel


@pytest.mark.parametrize("strategy", ["mixed", "ifca", "gtv", "auto"])
def test_threads_change_no_model(strategy, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    rows["site"] = np.repeat([*"nesw"], [60, 70, 80, 90])
    rows["y"] = np.where(rows["site"] < "p", rows["a"], -rows["b"]) + rng.normal(size=300)

    def predictions(out):
        given = {"strategy": strategy, "report": False, "data.site-column": "site"}
        return fedkin.run(given, sites=rows, target="y", out=out, quiet=True).predict(rows)

    one_by_one, parts, threads = predictions("plain"), running._parts, set()

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return parts(*arguments)

    monkeypatch.setattr(running, "_parts", noting_the_thread)
    for name, value in {"MANY_ROWS": 0, "_LONG": 0, "cores": lambda: 3}.items():
        monkeypatch.setattr(parallel, name, value)
    np.testing.assert_allclose(predictions("threaded"), one_by_one, atol=1e-6)
    assert threads - {threading.current_thread()}
