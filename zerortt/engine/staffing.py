"""Choosing a run's crew, and dividing the rates among it."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from zerortt.engine.context import Context, Share, roots_pem
from zerortt.engine.dask import Cluster
from zerortt.engine.pending import PendingContacts
from zerortt.engine.pool import Process
from zerortt.engine.study import Study
from zerortt.engine.worker import Kit
from zerortt.engine.workers import Crew, Log, WorkerCrew
from zerortt.net import runclock
from zerortt.options.base import StudyOptions

_WORTH_WORKERS = 5000  # targets; fewer are done before processes have paid for their start
_STRAY_QUERIES = 0.01

Staffing = Callable[[Log, PendingContacts, int], Crew]


def staffing(study: Study[StudyOptions], context: Context, stack: ExitStack) -> Staffing:
    """A cluster is reached now, so that a run is not created in vain. The result takes the number of targets."""
    options = study.options
    cluster = stack.enter_context(closing(Cluster(options))) if options.cluster else None

    def crew(log: Log, contacts: PendingContacts, targets: int) -> Crew:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        size = cluster.size if cluster else options.workers or (cores if targets > _WORTH_WORKERS else 1)
        if not cluster and (size == 1 or study.steps_at_once):
            return Crew(context, log, contacts)
        # The coordinator resolves the targets' names, and the workers whatever else the probes look up.
        queries = study.cost(targets).queries / study.rounds
        theirs = queries / (1 + queries) if queries else _STRAY_QUERIES
        context.resolver.set_rate((1 - theirs) * options.dns_rate)
        share = Share(context.share.of_address, context.share.of_name_server / size, theirs / size)
        kit = Kit(
            options.model_copy(update={"blocklist": (), "ca_file": None}),
            share,
            roots_pem(options),
            study.steps_at_once,
            runclock.setting(),
        )
        made = WorkerCrew(context, log, contacts, size, kit, cluster.hire if cluster else Process)
        if study.steps_at_once:
            made.keep_together()
        return made

    return crew
