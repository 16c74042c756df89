"""All randomness derives from the run's seed and what it is for, never from call order."""

import hashlib
import json

import numpy as np


def stream(seed: int, purpose: str, site: str = "", round: int = 0) -> np.random.Generator:
    """Return the same generator for the same arguments, in any process."""
    return np.random.default_rng(derive(seed, purpose, site, round))


def derive(seed: int, purpose: str, site: str = "", round: int = 0) -> int:
    """Return the seed of `stream`, which is far quicker to make than the generator."""
    digest = hashlib.sha256(json.dumps([seed, purpose, site, round]).encode()).digest()
    return int.from_bytes(digest)
