"""What a released ledger has spent stays spent, and the replies that it has stored stay free."""

import json
import shutil
from pathlib import Path

import pytest

import fedkin
from client_app.owner import Owner
from client_app.privacy import budget, records
from fedkin.runtimes.embedded import EmbeddedGrid

from save import BUDGET, nodes
from support import ROOT

RELEASES = sorted(path.parent for path in ROOT.glob("tests/releases/*/ledgers"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def saved(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("ledgers.json").read_text())


def carry_out(saved, study, **more):
    settings = saved["settings"], saved["studies"][study]
    return fedkin.run(*settings, runtime=EmbeddedGrid(nodes()), quiet=True, **more)


def spent():
    with records.opened(owner := Owner.read(nodes()[0])) as ledger:
        return budget.spent(ledger, owner)


@pytest.mark.parametrize("name", ["private", "personalised"])
def test_a_private_run_predicts_as_it_did(saved, name):
    nodes()
    assert fedkin.load(name).predict("east.csv").tolist() == pytest.approx(saved[name])


def test_what_was_spent_stays_spent(saved):
    assert 3 < spent() < BUDGET
    with pytest.raises(fedkin.FedkinError, match=r"its budget has 0\.\d+ left"):
        carry_out(saved, "complete", seed=1)


def test_a_repeated_run_gets_the_stored_replies(saved):
    before, again = spent(), carry_out(saved, "complete")
    assert again.predict("east.csv").tolist() == pytest.approx(saved["private"])
    assert spent() == before


def test_a_stopped_run_goes_on_and_spends_only_the_rest(saved):
    Path("out").mkdir()
    Path("out/run.log").touch()
    shutil.copy("ledgers.safetensors", "out/checkpoint.safetensors")
    assert carry_out(saved, "stopped", out="out", resume=True).result["resumed_at"] == 4
    assert spent() == pytest.approx(BUDGET, rel=1e-4)
