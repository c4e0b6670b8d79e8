"""Finding the addresses at which a step's target may be met."""

import ipaddress
from dataclasses import dataclass, field, replace

from zerortt.model import Failure, Status
from zerortt.net import runclock
from zerortt.net.policy import Policy
from zerortt.scanners.context import Context
from zerortt.scanners.step import Step
from zerortt.store.schema import Place, Time

MAX_ADDRESSES = 8


@dataclass(frozen=True, slots=True)
class Location:
    """`places` are tried in order until one answers. With a `failure` there is one, which must not be contacted.

    `further` are the name's other addresses, where each is to have rows of its own.
    """

    places: list[Place]
    failure: Failure | None = None
    further: list[str] = field(default_factory=list)


async def locate(context: Context, step: Step) -> Location:
    """Resolve the target, unless it is pinned to an address, and apply the policy."""
    target, policy = step.target, context.network.policy
    name = None if target.host == target.address else step.name or target.host
    about = (target.family, name, target.id, step.round, context.vantage)
    place = Place(step.run, target.host, target.rank, target.port, target.address, Time(runclock.now()), *about)
    try:
        if not target.address:
            name, addresses = await _resolve(context, step)
        else:
            addresses = [target.address]
            if name:
                # Each connection checks this again. Here, a failure comes before any credential is spent.
                await context.resolver.check_opt_outs(name, target.family)
    except Failure as failure:
        return Location([place], failure)
    further: list[str] = []
    if step.only_address:
        addresses = [step.only_address]
    elif step.all_addresses:
        lowest, *further = sorted(addresses, key=ipaddress.ip_address)
        addresses = [lowest]
    permitted = [address for address in addresses if not _objection(policy, address)][:MAX_ADDRESSES]
    places = [replace(place, name=name, address=address) for address in permitted or addresses[:1]]
    return Location(places, None if permitted else _objection(policy, addresses[0]), further)


def _objection(policy: Policy, address: str) -> Failure | None:
    try:
        policy.check_address(address)
    except Failure as objection:
        return objection
    return None


async def _resolve(context: Context, step: Step) -> tuple[str, list[str]]:
    host, family = step.target.host, step.target.family
    try:
        return host, await context.resolver.addresses(host, family)
    except Failure as failure:
        absent = (Status.NXDOMAIN, Status.NO_ADDRESS)
        if not step.www or host.startswith("www.") or failure.status not in absent or len(host) > 249:
            raise
        try:
            return f"www.{host}", await context.resolver.addresses(f"www.{host}", family)
        except Failure as second:
            raise (failure if second.status in absent else second) from None
