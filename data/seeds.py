"""All randomness derives from the run's seed and what it is for, never from call order."""

import hashlib
import json

import numpy as np


def stream(seed: int, purpose: str, site: str = "", round: int = 0) -> np.random.Generator:
    """Return the same generator for the same arguments, in any process."""
    digest = hashlib.sha256(json.dumps([seed, purpose, site, round]).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
