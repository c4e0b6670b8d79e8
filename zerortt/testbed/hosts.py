"""The processes at the other places of the link, and which of them runs a service."""

import os
from collections.abc import Collection, Mapping

from zerortt.lab.remote import Remote
from zerortt.testbed.far import Far
from zerortt.testbed.middle import Middle
from zerortt.testbed.services import HALFWAY_KINDS, LOCAL_KINDS, Kind, Post, Service
from zerortt.testbed.stations import Station


class Hosts:
    """It starts only those that `kinds` need. `method` is how the middle delays."""

    def __init__(self, kinds: Collection[Kind], seed: int) -> None:
        self.far, self.middle = Remote(Far), Remote(Middle)
        self._stations: dict[Kind, Remote[Station]] = {}
        halfway = Remote(Station) if set(kinds) & set(HALFWAY_KINDS) else None
        if halfway:
            halfway.call(Station.prepare)
            self._stations |= dict.fromkeys(HALFWAY_KINDS, halfway)
        if set(kinds) & set(LOCAL_KINDS):
            self._stations |= dict.fromkeys(LOCAL_KINDS, Remote(Station, beside=True))
        self.method = self.middle.call(
            Middle.join, [os.getpid(), self.far.pid, *([halfway.pid] if halfway else [])], seed
        )
        self.far.call(Far.connect)
        if halfway:
            halfway.call(Station.connect)

    def renew_servers(self, real: bool) -> None:
        self.far.call(Far.renew_servers, real)
        for station in set(self._stations.values()):
            station.call(Station.renew_servers)

    def serve(self, service: Service, posts: Mapping[Kind, Post]) -> Post:
        if station := self._stations.get(service.kind):
            return station.call(Station.serve, service, posts)
        return self.far.call(Far.serve, service, posts)
