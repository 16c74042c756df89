"""`fedkin run` on a connection, against a SuperLink whose runs follow a script."""

from pathlib import Path

import pytest

from base.errors import FedkinError, UnreachableError
from fedkin.runtimes import connection, following
from fedkin.runtimes.connection import Connection
from server_app.flower_private import Node, Submitted
from server_app.run import prepare

PENDING = Submitted(1, {}, False, "", "")
LOST = Submitted(1, {}, True, "failed", "No heartbeat received from the task")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.01)
    for name in "_STATUS_SECONDS", "_START_SECONDS":
        monkeypatch.setattr(connection, name, 0.01)


class Link:
    def __init__(self, state=PENDING, earlier=()):
        self.state, self.earlier, self.submitted, self.stopped = state, earlier, [], []

    def nodes(self):
        return [Node(1, "basel", b"", True), Node(2, "bern", b"", False)]

    def submit(self, app, config):
        self.submitted.append(config)
        return 1

    def runs(self, run=None):
        if run and isinstance(self.state, Exception):
            raise self.state
        return [self.state] if run else self.earlier

    def stop(self, run):
        self.stopped.append(run)


def test_a_run_gets_the_kits_defaults_and_waits_for_every_registered_site():
    linked = Connection(Link(), {"data.target": "y", "seed": 1})
    given = {"data.path": "files", "seed": 2, "federation.sites": "auto"}
    expected = {"data.path": "@nodes", "data.target": "y", "seed": 2, "federation.sites": 2}
    assert linked.adapt(given) == expected
    with pytest.raises(FedkinError, match="is 3, and 2 are registered"):
        linked.adapt({"federation.sites": 3})


@pytest.mark.parametrize("again", [False, True])
def test_a_run_that_no_server_takes_up_is_withdrawn(again):
    settings = prepare({"out": "out", "resume": again})
    link = Link(earlier=[PENDING._replace(config=settings.flat())])
    with pytest.raises(FedkinError, match="No server has taken the run up"):
        Connection(link, {})(settings)
    assert (len(link.submitted), link.stopped) == (not again, [1])


def test_a_run_that_goes_on_with_other_settings_is_left_alone():
    link = Link(earlier=[PENDING._replace(config=prepare({"out": "out", "seed": 1}).flat())])
    with pytest.raises(FedkinError, match="still going on, with another 'seed'"):
        Connection(link, {})(prepare({"out": "out", "resume": True}))
    assert link.submitted == link.stopped == []


def test_a_lost_server_is_replaced_twice_and_the_failure_names_who_is_away():
    Path("out").mkdir()
    link = Link(LOST)
    with pytest.raises(FedkinError, match=r"No heartbeat.*\nNo node is online for 'bern'"):
        Connection(link, {})(prepare({"out": "out"}))
    assert [config["resume"] for config in link.submitted] == [False, True, True]


@pytest.mark.parametrize(
    ("state", "refusal"),
    [(UnreachableError("it is down"), "it is down"), (PENDING._replace(started=True), "same path")],
)
def test_following_a_run_never_waits_for_ever(state, refusal):
    with pytest.raises(FedkinError, match=refusal):
        Connection(Link(state), {})(prepare({"out": "out", "federation.deadline": 0.1}))
