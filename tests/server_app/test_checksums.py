"""Damage to a stored file is refused, or changes nothing."""

import numpy as np
import pytest

import fedkin
from base.errors import FedkinError

from support import as_file, regressions

ROWS = regressions([[1, 2, 0], [2, 1, 1]])


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json", "result.json"])
def test_no_flipped_bit_gives_other_predictions_or_scores(run, name):
    whole = run(as_file(ROWS), strategy="local")
    for saved in whole, whole.export("s01"):
        content, expected = (saved.path / name).read_bytes(), saved.predict(ROWS, "s01")
        refusals = []
        for at in np.linspace(0, len(content) - 1, 60, dtype=int):
            flipped = bytes([content[at] ^ 1])
            (saved.path / name).write_bytes(content[:at] + flipped + content[at + 1 :])
            try:
                opened = fedkin.load(saved.path)
            except FedkinError as error:
                refusals.append(str(error))
            else:
                np.testing.assert_array_equal(opened.predict(ROWS, "s01"), expected)
                assert opened.scores.equals(saved.scores)
        assert len(refusals) > 50
        assert all(name in message for message in refusals)
        (saved.path / name).write_bytes(content)


def test_windows_line_endings_are_no_damage(run):
    saved = run(as_file(ROWS), strategy="local")
    for path in saved.path.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(fedkin.load(saved.path).predict(ROWS), saved.predict(ROWS))


def test_another_sites_weights_do_not_pass(run):
    whole = run(as_file(ROWS), strategy="local")
    own, other = (whole.export(site).path / "weights.safetensors" for site in whole.sites)
    own.write_bytes(other.read_bytes())
    with pytest.raises(FedkinError, match="another run's"):
        fedkin.load(own.parent)
