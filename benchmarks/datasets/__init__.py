"""The benchmarks' data files, fetched when they are first needed."""

from benchmarks.datasets.store import HOME, need

__all__ = ["HOME", "need"]
