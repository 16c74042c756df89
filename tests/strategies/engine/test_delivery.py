"""Deadlines, resending and the roll call, on a grid that acts as a SuperLink does."""

import os
import pickle
import re
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from base.errors import FedkinError
from client_app import own_file
from client_app.exit import app as site_app
from client_app.hosting import forget
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.startup import roll_call
from strategies.engine import checkpoint, delivery, waiting, wire

from support import ROOT, regressions, wait_until

SETTINGS = {"data.path": "@nodes", "data.target": "y", "strategy": "fedavg", "train.lr": 0.1}
SETTINGS |= {"rounds": 3, "federation.sites": 3, "federation.deadline": 60}
FAILED = 2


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


def interrupt():
    raise KeyboardInterrupt


def broken():
    raise ConnectionError("the line broke")


@pytest.mark.slow
def test_a_call_that_hangs_ends_at_the_deadline_and_the_other_replies_count(run):
    release = threading.Event()
    hung = run(SETTINGS, {"federation.deadline": 6}, grid=Remote(at("b", 4, release.wait)))
    release.set()
    grid = Remote(at("b", 4, lambda: delivery.OFFLINE, attempts=np.inf))
    offline = run(SETTINGS, {"federation.deadline": 6}, grid=grid)
    np.testing.assert_array_equal(weights_of(hung), weights_of(offline))
    assert hung.history["sites"].tolist() == [3, 3, 2, 3, 3]
    assert "round 2" in hung.result["warnings"][0]
    assert "For 'b', no whole reply" in hung.result["warnings"][0]
    assert "For 'b', its node is offline" in offline.result["warnings"][0]


@pytest.mark.grid
@pytest.mark.parametrize(
    ("fault", "quorum"),
    [
        (at("b", 4, broken), 0.5),
        (at("b", 4, lambda: delivery.LOST[0]), 0.5),
        (at("b", 4, lambda: delivery.OFFLINE, attempts=3), 1),
        (at("b", 4, lambda: delivery.OFFLINE, attempts=3), 0.5),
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


AUTO = {"data.path": "@nodes", "data.target": "y", "federation.sites": 3, "model.name": "linear"}
AUTO |= {"strategy": "auto"}


def alike(fault=lambda *_: None):
    """Return a grid whose sites differ only in their intercepts, so that `mixed` is best."""
    grid = Remote(fault)
    frame = regressions([[1, 2, 3, 1, -1, 2, level] for level in (-2, 0, 3)], rows=40, noise=1)
    for site, (_, rows) in zip("abc", frame.groupby("site"), strict=True):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
    return grid


@pytest.mark.long
def test_a_choice_waits_for_a_node_that_returns_or_says_that_it_went_on_without(run):
    unbroken = run(AUTO, grid=alike())
    awaited = run(AUTO, grid=alike(at("c", 3, lambda: delivery.OFFLINE, attempts=3)))
    missed = run(AUTO, grid=alike(at("c", 3, lambda: FAILED)))
    for saved in awaited, missed:
        assert saved.result["auto"] == unbroken.result["auto"]
        np.testing.assert_array_equal(weights_of(saved), weights_of(unbroken))
    assert unbroken.result["auto"]["strategy"] == "mixed"
    assert awaited.result["warnings"] == []
    (warning,) = missed.result["warnings"]
    assert re.search("'c' gave no usable answer.* choice of the best model went on", warning)


def test_a_site_is_awaited_once_for_each_absence(run):
    def fault(site, exchange, attempt):
        codes = {3: FAILED, 4: delivery.OFFLINE, 6: attempt < 3 and delivery.OFFLINE}
        return site == "b" and codes.get(exchange)

    saved = run(SETTINGS, grid=(grid := Remote(fault)))
    assert saved.history["sites"].tolist() == [3, 2, 2, 3, 3]
    assert (grid.attempts["b", 4], grid.attempts["b", 6]) == (1, 3)


def test_a_sample_does_not_wait_for_a_node_that_is_offline(run):
    def fault(site, exchange, _):
        if exchange == 3 and not offline:
            offline.append(site)
        return exchange == 3 and site == offline[0] and delivery.OFFLINE

    offline = []
    saved = run(SETTINGS, participation=0.67, grid=(grid := Remote(fault)))
    assert (saved.history["sites"].tolist()[1], grid.attempts[offline[0], 3]) == (1, 1)


def test_a_long_header_travels_as_an_array_in_pieces():
    note = {"notes": ["é" * 3 * 2**20]}
    reply = wire.as_reply(wire.pack(note), request=wire.pack({}))
    assert max(len(x.deflate()) for x in get_all_nested_objects(reply).values()) < 6 * 2**20
    assert wire.read_header(reply) == note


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


@pytest.mark.long
def test_a_resumed_run_waits_for_its_own_sites_and_takes_no_other(run):
    interrupted(run, SETTINGS, 4)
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


def meddling(grid, act):
    """Act just before the fourth exchange."""
    push = grid.push_messages

    def push_messages(messages):
        if messages[0].metadata.group_id == "4":
            act()
        push(messages)

    grid.push_messages = push_messages
    return grid


def swap_two_digits(path):
    """Leave the file's size and time as they were."""
    before = path.stat()
    path.write_text(path.read_text().translate(str.maketrans("78", "87")))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.write_text("x0,x1,y\n1,2,3\n"), swap_two_digits]
)
def test_a_file_that_changes_in_mid_run_never_reaches_a_model(run, change):
    changed = run(SETTINGS, grid=meddling(Remote(), lambda: change(Path("b.csv"))))
    away = Remote(lambda site, exchange, _: site == "b" and exchange >= 4 and FAILED)
    np.testing.assert_array_equal(weights_of(changed), weights_of(run(SETTINGS, grid=away)))
    assert "For 'b', its data is not as at the roll call" in changed.result["warnings"][0]


@pytest.fixture
def parsed(monkeypatch):
    """Count each site's parses."""
    counts, open_own = Counter(), own_file.open_own
    monkeypatch.setattr(own_file, "open_own", lambda *x: counts.update(x[:1]) or open_own(*x))
    forget()
    return counts


def test_a_node_parses_each_version_of_its_file_once(run, parsed):
    alone = SETTINGS | {"federation.sites": 1}
    first, again = (run(alone, seed=0, rounds=n, grid=Remote(names="a")) for n in (3, 2))
    assert parsed == {"a": 1}
    assert first.result["data"] == again.result["data"]
    grid = Remote(names="a")
    swap_two_digits(Path("a.csv"))
    assert run(alone, grid=grid).result["data"] != first.result["data"]
    assert parsed == {"a": 2}
    run(alone, {"data.missing": "-99"}, grid=grid)
    assert parsed == {"a": 3}
    narrow = EmbeddedGrid([{"site": "a", "data": "a.csv", "columns": "x0,y"}])
    assert [*run(alone, grid=narrow).result["data"]["columns"]] == ["x0"]


class Stock(Remote):
    """As Flower's own nodes do, it answers each message with nothing in memory."""

    def answer(self, sent):
        self._app = site_app
        forget()
        return super().answer(sent)


@pytest.mark.parametrize(
    ("harm", "parses"),
    [
        (lambda copy: None, 1),
        (Path.unlink, 2),
        (lambda copy: copy.write_bytes(b""), 2),
        (lambda copy: copy.write_bytes(copy.read_bytes()[:-1] + b"!?"), 2),
        (lambda copy: copy.write_bytes(pickle.dumps("no table")), 2),
    ],
)
def test_a_stock_node_parses_once_and_keeps_no_readable_copy(
    run, parsed, monkeypatch, harm, parses
):
    alone, folder = SETTINGS | {"federation.sites": 1}, Path("temporary").absolute()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    expected = weights_of(run(alone, grid=Remote(names="a")))
    assert not [*folder.iterdir()]
    parsed.clear()
    harmed = meddling(Stock(names="a"), lambda: harm(*folder.iterdir()))
    np.testing.assert_array_equal(weights_of(run(alone, grid=harmed)), expected)
    assert parsed == {"a": parses}
    (copy,) = folder.iterdir()
    assert b"a.csv" not in copy.read_bytes()
    assert copy.stat().st_mode & 0o077 == 0


def test_a_stock_node_notices_a_change_and_needs_no_room_for_its_copy(run, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    changed = run(SETTINGS, grid=meddling(Stock(), lambda: swap_two_digits(Path("b.csv"))))
    assert "For 'b', its data is not as at the roll call" in changed.result["warnings"][0]
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    without = run(SETTINGS, grid=Stock())
    np.testing.assert_array_equal(weights_of(without), weights_of(run(SETTINGS, grid=Remote())))


def test_a_file_that_changes_while_it_is_read_is_not_kept(run, monkeypatch):
    alone, grid, open_own = SETTINGS | {"federation.sites": 1}, Remote(names="a"), own_file.open_own
    expected = run(alone, grid=grid).result["data"]
    forget()
    with monkeypatch.context() as patch:
        patch.setattr(own_file, "open_own", lambda *x: swap_two_digits(x[1]) or open_own(*x))
        with pytest.raises(FedkinError, match=r"Site 'a': a\.csv changed while it was read"):
            run(alone, grid=Remote(names="a"))
    assert run(alone, grid=Remote(names="a")).result["data"] == expected


def test_small_arrays_cross_the_network_in_one_record_and_large_ones_in_their_own(run, monkeypatch):
    class Watched(Remote):
        def answer(self, sent):
            reply = super().answer(sent)
            records.update(name for x in (sent, reply) for name in x.content)
            return reply

    local = run(SETTINGS, grid=EmbeddedGrid(Remote()._configs.values()))
    for most, expected in (2**20, {"header"}), (200, {"header", "own"}), (0, {"shared", "sums"}):
        records = set()
        monkeypatch.setattr(wire, "_FOLDED_BYTES", most)
        np.testing.assert_array_equal(weights_of(run(SETTINGS, grid=Watched())), weights_of(local))
        assert records == expected if most == 2**20 else records >= expected


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "_FIRST_SECONDS", 0)
    monkeypatch.setattr(waiting, "_MOST_SECONDS", 0.01)


def logged(text):
    return Path("out/run.log").read_text().count(text)


def test_the_log_keeps_naming_a_site_that_is_silent_or_offline(run, impatient):
    def fault(site, exchange, _):
        if (site, exchange) == ("b", 3):
            wait_until(lambda: logged("Waiting for 'b': ") >= 2, pause=0.01)
        return (site, exchange) == ("c", 4) and not logged("'c' (offline)") and delivery.OFFLINE

    saved = run(SETTINGS, {"federation.quorum": 1}, out="out", grid=Remote(fault))
    line = r"  Waiting for 'b': \d+ s so far, \d+ s until federation\.deadline\n"
    assert re.search(line, Path("out/run.log").read_text())
    assert saved.result["warnings"] == []


def test_the_roll_call_says_that_it_waits_and_once_how_to_go_on(run, impatient):
    class Late(Remote):
        def get_nodes(self):
            return super().get_nodes()[: 2 + (logged("Waiting for more sites: ") >= 2)]

    assert run(SETTINGS, out="out", grid=Late()).sites == ["a", "b", "c"]
    assert logged("To go on with those that are here, set federation.sites=2.") == 1


def test_reminders_come_ever_more_rarely_down_to_one_a_minute(monkeypatch):
    clock, times = [0], []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(waiting.log, "info", lambda text, *x: times.append(text % x))
    wait = waiting.Wait(200)
    while wait.left > 0:
        wait.remind("'b'")
        clock[0] += 1
    assert [re.search(": (.*) so far, (.*) until", x).groups() for x in times] == [
        ("15 s", "3 min"),
        ("30 s", "3 min"),
        ("60 s", "2 min"),
        ("2 min", "80 s"),
        ("3 min", "20 s"),
    ]


AGAIN = {"out": "out", "resume": True, "federation.sites": 2}


def interrupted(run, settings, exchange):
    with pytest.raises(KeyboardInterrupt):
        run(settings, out="out", grid=Remote(at("b", exchange, interrupt)))


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["fedavg", "ifca", "gtv"])
def test_a_resume_without_a_site_keeps_all_that_was_saved(run, strategy):
    settings = SETTINGS | {"strategy": strategy}
    late = run(settings, grid=Remote()).result["exchanges"] - 1
    interrupted(run, settings, late)
    resumed = run(settings, AGAIN, grid=Remote(names="ac"))
    away = Remote(lambda site, exchange, _: site == "b" and exchange >= late and FAILED)
    expected = run(settings, grid=away)
    assert (resumed.result["departed"], resumed.result["resumed_at"]) == (["b"], late - 1)
    assert resumed.result["sites"] == expected.result["sites"]
    np.testing.assert_array_equal(weights_of(resumed), weights_of(expected))
    assert "departed" not in expected.result
    (warning,) = (x for x in resumed.result["warnings"] if "without" in x)
    assert warning.startswith("The run was resumed without 'b'")


@pytest.mark.long
@pytest.mark.parametrize("cause", ["needs 3 of 3 sites", "an earlier fedkin's"])
def test_a_resume_that_cannot_do_without_a_site_starts_again_on_the_others(run, cause):
    settings = SETTINGS | {"strategy": "gtv"}
    interrupted(run, settings, 3)
    if "earlier" in cause:
        arrays, saved = checkpoint.read(path := Path("out/checkpoint.safetensors"))
        checkpoint.write(path, arrays, {k: x for k, x in saved.items() if k != "roll"})
    resumed = run(settings, AGAIN, grid=Remote(names="ac"))
    expected = run(settings, {"federation.sites": 2}, grid=Remote(names="ac"))
    np.testing.assert_array_equal(weights_of(resumed), weights_of(expected))
    assert (resumed.sites, resumed.result["departed"]) == (["a", "c"], ["b"])
    assert resumed.result["exchanges"] == expected.result["exchanges"]
    assert f"{cause}, so the run started again without 'b'" in resumed.result["warnings"][0]


def test_a_run_that_started_again_resumes_as_one_of_the_others(run):
    settings = SETTINGS | {"strategy": "gtv"}
    interrupted(run, settings, 3)
    with pytest.raises(KeyboardInterrupt):
        run(settings, AGAIN, grid=Remote(at("a", 5, interrupt), names="ac"))
    resumed = run(settings, AGAIN, {"federation.sites": 3}, grid=Remote())
    assert (resumed.sites, resumed.result["departed"]) == (["a", "c"], ["b"])
    assert resumed.result["resumed_at"] == 4


def test_a_run_with_an_edge_file_keeps_its_checkpoint_for_the_site_to_return(run):
    Path("edges.csv").write_text("source,target\na,b\nb,c\n")
    settings = SETTINGS | {"strategy": "gtv", "gtv.graph": "edges.csv"}
    interrupted(run, settings, 3)
    with pytest.raises(FedkinError, match=r"gtv\.graph was written for all\. Bring back 'b'"):
        run(settings, AGAIN, {"federation.quorum": 0.6}, grid=Remote(names="ac"))
    resumed = run(settings, AGAIN, grid=Remote())
    assert resumed.result["resumed_at"] >= 2
    assert "departed" not in resumed.result


def test_a_failure_names_the_settings_that_go_on_without_the_site(run):
    settings = SETTINGS | {"federation.quorum": 1}
    grid = Remote(lambda site, exchange, _: (site, exchange) == ("b", 4) and 2)
    with pytest.raises(FedkinError, match="To go on without them") as failure:
        run(settings, out="out", grid=grid)
    offered = dict(re.findall(r"(federation\.\w+)=([\d.]*\d)", str(failure.value)))
    assert offered == {"federation.sites": "2", "federation.quorum": "0.666"}
    resumed = run(settings, AGAIN, offered, grid=Remote(names="ac"))
    assert resumed.history["sites"].tolist() == [3, 3, 2, 2, 2]


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "names", "refusal"),
    [
        ({}, "a", r"needs 'b', 'c'.* set federation\.sites=1 federation\.quorum=0\.333\."),
        ({"privacy.sums": "secure"}, "ac", "needs 'b'.*secure sums or noise needs all"),
    ],
)
def test_a_resume_goes_below_neither_the_quorum_nor_a_secure_sums_sites(
    run, settings, names, refusal
):
    interrupted(run, SETTINGS | settings, 4)
    brief = {"federation.sites": len(names), "federation.deadline": 2}
    with pytest.raises(FedkinError, match=refusal):
        run(SETTINGS, settings, AGAIN, brief, grid=Remote(names=names))
