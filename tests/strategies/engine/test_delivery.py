"""Deadlines, resending and the roll call, on a grid that acts as a SuperLink does."""

import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.proto.node_pb2 import NodeInfo

from base.errors import FedkinError
from client_app.hosting import forget
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.startup import roll_call
from strategies.engine import delivery, wire

from support import ROOT, regressions

SETTINGS = {"data.path": "@nodes", "data.target": "y", "strategy": "fedavg", "train.lr": 0.1}
SETTINGS |= {"rounds": 3, "federation.sites": 3, "federation.deadline": 60}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(delivery, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(delivery, "_RESEND_SECONDS", 0.01)
    monkeypatch.setattr(roll_call, "_REMOTE_POLL_SECONDS", 0.01)


class Remote(EmbeddedGrid):
    """`fault(site, exchange, attempt)` may return an error's code, raise, or hang."""

    def __init__(self, fault=lambda *_: None, names="abc", claims=None):
        frames = regressions(np.arange(15).reshape(5, 3)).groupby("site")
        for site, (_, rows) in zip("abcde", frames, strict=True):
            rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
        super().__init__([{"site": site, "data": f"{site}.csv"} for site in claims or names])
        self.names = dict(zip(self.get_node_ids(), names, strict=True))
        self.fault, self.sent, self.attempts = fault, {}, Counter()

    def get_nodes(self):
        return [NodeInfo(node_id=n, name=x, heartbeat_interval=30) for n, x in self.names.items()]

    def push_messages(self, messages):
        new = [one for one in messages if one.metadata.message_id not in self.sent]
        self.sent |= dict(zip(super().push_messages(new), new, strict=True))

    def pull_messages(self, message_ids):
        sent = self.sent[message_ids[0]]
        stamp = wire.read_header(sent.content).get("stamp", {"exchange": 1})
        place = self.names[sent.metadata.dst_node_id], stamp["exchange"]
        self.attempts[place] += 1
        if code := self.fault(*place, self.attempts[place]):
            return [Message(Error(code), reply_to=sent)]
        return super().pull_messages(message_ids)


def at(site, exchange, act, attempts=1):
    return lambda *now: act() if now[:2] == (site, exchange) and now[2] <= attempts else None


def broken():
    raise ConnectionError("the line broke")


@pytest.mark.slow
def test_a_call_that_hangs_ends_at_the_deadline_and_the_other_replies_count(run):
    release = threading.Event()
    hung = run(SETTINGS, {"federation.deadline": 6}, grid=Remote(at("b", 4, release.wait)))
    release.set()
    offline = run(SETTINGS, grid=Remote(at("b", 4, lambda: delivery.OFFLINE)))
    np.testing.assert_array_equal(weights_of(hung), weights_of(offline))
    assert hung.history["sites"].tolist() == [3, 3, 2, 3, 3]
    assert "round 2" in hung.result["warnings"][0]
    assert "For 'b', no whole reply" in hung.result["warnings"][0]
    assert "For 'b', its node is offline" in offline.result["warnings"][0]


@pytest.mark.parametrize(
    ("fault", "quorum"),
    [
        (at("b", 4, broken), 0.5),
        (at("b", 4, lambda: delivery.LOST[0]), 0.5),
        (at("b", 4, lambda: delivery.OFFLINE, attempts=3), 1),
        (at("b", 2, lambda: delivery.OFFLINE, attempts=3), 0.5),  # the agreement needs all
        (at("b", 1, lambda: delivery.OFFLINE, attempts=3), 0.5),  # and so does the roll call
    ],
)
def test_what_is_lost_or_needed_is_sent_again(run, fault, quorum):
    mended = run(SETTINGS, {"federation.quorum": quorum}, grid=Remote(fault))
    np.testing.assert_array_equal(weights_of(mended), weights_of(run(SETTINGS, grid=Remote())))
    assert mended.result["warnings"] == []


@pytest.mark.slow
def test_a_node_that_stays_away_fails_the_run_at_the_deadline(run):
    grid = Remote(at("b", 4, lambda: delivery.OFFLINE, attempts=np.inf))
    with pytest.raises(FedkinError, match=r"'b', its node is offline.*needs 3 of 3"):
        run(SETTINGS, {"federation.quorum": 1, "federation.deadline": 6}, grid=grid)
    assert grid.attempts["b", 4] > 2


def test_a_superlink_that_hangs_does_not_hang_the_roll_call(run):
    grid = Remote()
    grid.get_nodes = lambda: time.sleep(30)
    with pytest.raises(FedkinError, match="SuperLink did not answer"):
        run(SETTINGS, {"federation.deadline": 0.2}, grid=grid)


@pytest.mark.parametrize(
    ("names", "claims", "refusal"),
    [
        ("abb", "abb", "Two nodes are registered as the site 'b'"),
        ("abc", "abb", "registered as 'c' claims to be 'b'"),
        (["a", "b", ""], "abc", "registered under no name claims to be 'c'"),
        (["", "", ""], "abb", "Two nodes claim the site 'b'"),
    ],
)
def test_a_sites_name_is_bound_to_one_key(run, names, claims, refusal):
    with pytest.raises(FedkinError, match=refusal):
        run(SETTINGS, grid=Remote(names=names, claims=claims))


def test_a_resumed_run_waits_for_its_own_sites_and_takes_no_other(run):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(SETTINGS, out="out", grid=Remote(at("b", 4, stop)))
    again = {"out": "out", "resume": True}
    with pytest.raises(FedkinError, match="needs 'c'"):
        run(SETTINGS, again, {"federation.deadline": 3}, grid=Remote(names="abd"))
    resumed = run(SETTINGS, again, {"federation.sites": 4}, grid=Remote(names="dcba"))
    np.testing.assert_array_equal(weights_of(resumed), weights_of(run(SETTINGS, grid=Remote())))


@pytest.mark.parametrize(
    ("config", "refusal"),
    [
        ({}, "must name both its site and its data"),
        ({"site": "a"}, "must name both its site and its data"),
        ({"site": "a", "data": "a.csv", "min-rows": 0}, "min-rows=0"),
        ({"site": "a", "data": "a.csv", "header": "top"}, "`header` cannot be 'top'"),
        ({"site": "a", "data": "."}, "holds 5 tables"),
        ({"partition-id": 0}, "a node names none"),
    ],
)
def test_a_node_needs_a_sound_config(run, config, refusal):
    Remote()
    with pytest.raises(FedkinError, match=refusal):
        run(SETTINGS, {"federation.sites": 1}, grid=EmbeddedGrid([config]))


def test_a_deployed_node_runs_no_file_from_outside_the_bundle(run, tmp_path):
    (tmp_path / "mine.py").write_text((ROOT / "plugins/median.py").read_text())
    with pytest.raises(FedkinError, match="did not come with the app"):
        run(SETTINGS, strategy="mine.py:Median", grid=Remote())
    assert run(SETTINGS, strategy="median.py:Median", grid=Remote()).sites == ["a", "b", "c"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("x0,x1,y\n1,2,3\n")])
def test_a_file_that_changes_in_mid_run_never_reaches_a_model(run, change):
    class Changing(Remote):
        def push_messages(self, messages):
            forget()  # a deployed node starts a process for each message
            if messages[0].metadata.group_id == "4":
                change(Path("b.csv"))
            super().push_messages(messages)

    changed = run(SETTINGS, grid=Changing())
    away = Remote(lambda site, exchange, _: site == "b" and exchange >= 4 and delivery.OFFLINE)
    np.testing.assert_array_equal(weights_of(changed), weights_of(run(SETTINGS, grid=away)))
    assert "For 'b', its data is not as at the roll call" in changed.result["warnings"][0]
