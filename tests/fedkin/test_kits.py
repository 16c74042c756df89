"""The kits that `fedkin deploy` writes, and the checks that need no running coordinator."""

import re
import shutil
import sys
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import httpx
import pytest
import yaml
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from base.errors import FedkinError
from fedkin.deploy import checking, keys, register, services
from fedkin.deploy.kits import CoordinatorKit, SiteKit
from fedkin.deploy.probing import Proxy
from fedkin.deploy.writing import Deployment
from fedkin.programs import free_port
from server_app.flower_private import Node
from server_app.recording import versions

from support import ROOT, command, edit, regressions

HUB, BASEL = Path("kits/coordinator"), Path("kits/sites/basel")


@pytest.fixture
def kits(cli):
    hosts = "--host", "localhost", "--host", "192.0.2.7,2001:db8::7"
    assert (
        cli("deploy", "init", "kits", *hosts, "--site", "basel,zürich", "--port", free_port())[0]
        == 0
    )


@pytest.fixture(scope="module")
def folder_with_kits(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("deployment")):
        Deployment(Path("kits")).create(["localhost"], free_port(), ["basel", "zürich"])
    return folder


@pytest.fixture
def shared_kits(folder_with_kits, monkeypatch):
    """Act as `kits` for the tests that change nothing, which can all have the same ones."""
    monkeypatch.chdir(folder_with_kits)


def verify(host):
    store = Store([keys.load_certificate(BASEL / "ca.crt")])
    verifier = PolicyBuilder().store(store).build_server_verifier(keys.host_name(host))
    return verifier.verify(keys.load_certificate(HUB / "proxy/tls.crt"), [])


def test_certificates_are_for_the_hosts_given_until_they_are_renewed(kits, cli):
    for host in "localhost", "192.0.2.7", "2001:db8::7":
        assert len(verify(host)) == 2
    edit(HUB / "coordinator.toml", '"192.0.2.7"', '"fl.example.org"')
    with pytest.raises(VerificationError):
        verify("fl.example.org")
    assert "is not for 'fl.example.org'" in cli("deploy", "check", "--kit", HUB)[1]
    assert cli("deploy", "renew", "kits")[0] == 0
    assert len(verify("fl.example.org")) == 2


def test_each_kit_holds_its_own_secrets_alone(shared_kits):
    secrets = [
        x for x in Path("kits").rglob("*") if x.is_file() and b"PRIVATE KEY" in x.read_bytes()
    ]
    assert sorted(x.relative_to("kits").as_posix() for x in secrets) == [
        "authority/ca.key",
        "coordinator/proxy/tls.key",
        "coordinator/superlink/tls.key",
        "sites/basel/node.key",
        "sites/zürich/node.key",
    ]
    assert {x.stat().st_mode & 0o777 for x in [*secrets, HUB / "superlink/secret"]} == {0o600}
    assert "FEDKIN_USER=0:" not in (BASEL / ".env").read_text()


@pytest.mark.slow
def test_a_kits_image_holds_a_fedkin_that_runs(kits):
    script = (
        "import fedkin.deploy.writing as w; print(w.APP_ROOT);"
        "w.Deployment(w.Path('again')).create(['h'], 1, ['a'])"
    )
    ran = command(sys.executable, "-c", script, env={"PYTHONPATH": str(BASEL.absolute() / "image")})
    assert (ran.stdout.strip(), ran.stderr) == (str(BASEL.absolute() / "image"), "")


@pytest.mark.parametrize("path", [ROOT / "docker-compose.yml", HUB, BASEL], ids=lambda x: x.name)
def test_services_are_confined_and_only_the_proxy_is_exposed(shared_kits, path):
    services = yaml.safe_load((path / "compose.yaml" if path.is_dir() else path).read_text())[
        "services"
    ]
    for name, service in services.items():
        assert service["cap_drop"] == ["ALL"]
        assert "ports" not in service or name == "proxy"
        if name == "setup":
            assert service["network_mode"] == "none"
            continue
        assert service["user"].startswith(("49999", "${FEDKIN_USER"))
        if "profiles" not in service:
            assert {"healthcheck", "restart"} <= service.keys()
        if service.get("command", [""])[-1] == "node":
            assert all(volume.endswith((":ro", ":/kit/state")) for volume in service["volumes"])
            assert "inner" not in service.get("networks", [])
        elif name != "proxy":
            assert service["networks"] == ["inner"]


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        (["init", "kits", "--host", "h"], "no key is ever overwritten"),
        (["init", "new", "--host", "https://h:1"], "neither a host name nor an IP address"),
        (["init", "new", "--host", "h", "--site", "../up"], "cannot name a site"),
        (["init", "new", "--host", "h", "--site", "a,A"], "already is a site 'A'"),
        (["add", "kits", "Basel"], "already is a site"),
        (["add", "kits", "bern", "--key", HUB / "sites/basel.pub"], "is the key of 'basel'"),
        (["add", "kits", "bern", "--key", BASEL / "node.key"], "ssh-keygen -t ecdsa"),
        (["add", HUB, "bern"], "Give the folder that `fedkin deploy init` wrote"),
        (["remove", "kits", "basle"], "Did you mean 'basel'"),
        (["start", "superlink", "--kit", BASEL], "It has: node"),
        (["start", "node", "--kit", BASEL], "holds 0 tables"),
        (["key", "--kit", HUB], "is the coordinator's kit"),
        (["check"], "holds no coordinator.toml or site.toml"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(shared_kits, cli, words, refusal):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert refusal in cli("deploy", *words)[0]
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_a_site_may_keep_its_private_key_to_itself(kits, cli):
    Path("own.pub").write_bytes(keys.openssh(keys.new_node_key(Path("own"))))
    assert cli("deploy", "add", "kits", "bern", "--key", "own.pub")[0] == 0
    assert (HUB / "sites/bern.pub").read_bytes() == Path("own.pub").read_bytes()
    assert not Path("kits/sites/bern/node.key").exists()


class Register:
    def __init__(self):
        self.held = {}

    def nodes(self):
        return [Node(key, name, key, False) for key, name in self.held.items()]

    def register(self, key, name):
        self.held[key] = name

    def unregister(self, node):
        del self.held[node]


def test_the_superlink_follows_the_kits_keys_but_not_a_damaged_or_copied_one(kits, cli):
    kit, link = CoordinatorKit(HUB), Register()
    register.synchronise(kit, link)
    shutil.copy(HUB / "sites/basel.pub", HUB / "sites/aarau.pub")
    (HUB / "sites/zürich.pub").write_text("half a k")
    register.synchronise(kit, link)
    assert sorted(link.held.values()) == ["basel", "zürich"]
    cli("deploy", "remove", "kits", "zürich")
    register.synchronise(kit, link)
    assert list(link.held.values()) == ["basel"]
    assert len(list((HUB / "cards").iterdir())) == 1


@pytest.mark.parametrize(
    ("rows", "words", "finding"),
    [
        (20, ["data.target=y"], "ok     data: 20 rows"),
        (4, ["data.target=y"], "will ask for secure sums, and sit out of a method that cannot"),
        (
            20,
            ["data.target=y", "strategy=mixed"],
            "and send no summaries in a method that cannot use them",
        ),
        (20, ["data.target=outcome"], "has no column 'outcome'"),
    ],
)
def test_a_site_checks_its_data_while_the_coordinator_is_down(kits, cli, rows, words, finding):
    regressions([[1, 2]], rows).to_csv(BASEL / "data/rows.csv", index=False)
    code, said = cli("deploy", "check", "--kit", BASEL, *words)
    assert code == 1
    assert finding in said
    assert "FAILED reach: localhost" in said
    assert "-      clock: not tested" in said


@pytest.mark.parametrize(
    ("ahead", "complaint"), [(8, "ahead of"), (-400, "behind"), (-200, ""), (3, "")]
)
def test_the_clock_is_held_to_flowers_limits(monkeypatch, ahead, complaint):
    def answer(*_):
        theirs = datetime.now(UTC) - timedelta(seconds=ahead)
        return httpx.Response(403, headers={"date": format_datetime(theirs)})

    monkeypatch.setattr(Proxy, "_ask", answer)
    finding = checking._try("clock", Proxy("proxy:1", Path()).clock)
    assert (finding.passed, complaint in finding.text) == (not complaint, True)


def test_an_exposed_superlink_and_other_versions_are_findings(monkeypatch):
    monkeypatch.setattr(Proxy, "_ask", lambda *_: httpx.Response(200))
    with pytest.raises(FedkinError, match="can run code on every site"):
        Proxy("superlink:1", Path()).guards()
    with pytest.raises(FedkinError, match=r"and the coordinator 1\.43\.0"):
        checking._same_versions(versions() | {"flwr": "1.43.0"})


def test_a_certificate_near_its_end_and_a_blocked_output_folder_are_findings(
    kits, cli, monkeypatch
):
    monkeypatch.setattr(keys, "_CERTIFICATE_DAYS", 10)
    cli("deploy", "renew", "kits")
    (HUB / "runs").rmdir()
    (HUB / "runs").touch()
    said = cli("deploy", "check", "--kit", HUB)[1]
    assert said.count("Run `fedkin deploy renew`") == 2
    assert "FAILED output folder" in said


@pytest.mark.long
def test_a_node_waits_for_a_key_that_is_about_to_be_registered(kits, monkeypatch):
    answers = [httpx.Response(200, json={"site": "basel"}), httpx.Response(404)]
    for name in "reach", "guards", "clock":
        monkeypatch.setattr(Proxy, name, lambda _: "")
    monkeypatch.setattr(Proxy, "_ask", lambda *_: answers.pop())
    monkeypatch.setattr(services, "may_activate", lambda *_: True)
    monkeypatch.setattr(services, "_POLL_SECONDS", 0)
    services._await_turn(SiteKit(BASEL))
    assert answers == []


@pytest.mark.parametrize(
    ("extras", "wanted"),
    [("", set()), ("torch", {"torch"}), ("encoders", {"sentence-transformers"})],
)
def test_the_image_installs_torch_only_on_request(extras, wanted):
    recipe = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    script = re.search(r"RUN python3 -c '(.*?)' \$EXTRAS", recipe)[1]
    needs = command(sys.executable, "-c", script, *extras.split(), cwd=ROOT).stdout.split()
    names = {re.split(r"[^\w-]", need)[0] for need in needs}
    assert names & {"numpy", "torch", "sentence-transformers"} == {"numpy", *wanted}


WITHOUT_TORCH = """
from pathlib import Path
import fedkin
from fedkin.deploy.demo import SITES, write_samples
for site in SITES:
    write_samples(site, Path(f"rows/{site}.csv"))
given = {"data.path": "rows", "data.target": "grade", "rounds": 2}
fedkin.compare(given, quiet=True)
fedkin.run(given, strategy="fmtc", quiet=True)
fedkin.run(given, {"model.name": "mlp"}, strategy="fedavg", quiet=True)
print("fitted")
fedkin.run(given, {"model.name": "normalised.py:mlp"}, strategy="fedavg", quiet=True)
"""


@pytest.mark.slow
def test_without_torch_tables_are_fitted_and_a_network_is_told_whose_image_lacks_it(kits):
    stub = re.search(r"printf '(from fedkin.*?)'", (ROOT / "Dockerfile").read_text())[1]
    Path("torch.py").write_text(stub.replace("\\n", "\n"))
    Path("rows").mkdir()
    contained = {"FEDKIN_KIT": str(BASEL), "FEDKIN_CONTAINER": "1"}
    ran = command(sys.executable, "-c", WITHOUT_TORCH, env=contained)
    assert ran.stdout == "fitted\n", ran.stderr
    assert "the image of the site 'basel' was built without it" in ran.stderr
