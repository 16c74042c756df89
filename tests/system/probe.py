"""FedAvg, after which each site says where it ran. A run names this file as its strategy."""

import gc
import os
from dataclasses import replace

from threadpoolctl import threadpool_info

import fedkin
from data.tables.table import Table


@fedkin.batch_step
def look_around(job, sites, common, each):
    gc.collect()
    tables = {id(x): x for x in gc.get_objects() if isinstance(x, Table)}
    note = {
        "process": os.getpid(),
        "threads": max(pool["num_threads"] for pool in threadpool_info()),
        "rows held": sum(map(len, tables.values())),
        "sees the files": os.path.exists(job.settings.data.path),  # noqa: PTH110
        "code": fedkin.__file__,
    }
    return (fedkin.Part(note=note) for _ in sites)


class Probe(fedkin.FedAvg):
    def fit(self):
        fit = yield from super().fit()
        replies = yield from fedkin.ask(self.job, fedkin.Request(look_around))
        return replace(fit, site_details=dict(zip(self.job.sites, replies.notes, strict=True)))
