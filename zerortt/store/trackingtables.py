"""The rows that say who can track whom: of captures, browsers and audits."""

from typing import Annotated as Doc

from zerortt.store.schema import Row, Time, row_of


@row_of("links", ["run", "chain"], sort_by="chain")
class Link:
    """One row per chain of connections that an observer of a capture can link."""

    run: Doc[int, "The run's number."]
    chain: Doc[int, "Its number within the run."]
    mechanism: Doc[str, "What links them; `combined` for a longer chain that takes several."]
    connections: Doc[int, "How many."]
    duration_s: Doc[float, "From the start of the first to the start of the last."]
    first_seen: Doc[Time, "When the first began."]
    credentials: Doc[int, "The distinct ones that hold it together."]
    client_addresses: Doc[int, "More than one means that it spans a change of address."]
    server_addresses: Doc[int, "The distinct servers."]
    names: Doc[tuple[str, ...], "The first ten server names, as pseudonyms unless `--keep-names`."]


@row_of("sightings")
class Sighting:
    """One row per credential and connection in a capture. Of IDs that clients sent, only those that link."""

    run: Doc[int, "The run's number."]
    frame: Doc[int, "The packet that completed it, counted from 1 through all files as merged by time."]
    time: Doc[Time, "When its connection began."]
    connection: Doc[int, "That connection's number."]
    mechanism: Doc[str, "The kind of credential."]
    issued: Doc[bool, "Whether the server issued it, or else the client presented it."]
    credential: Doc[bytes, "Its hash, under a key that was thrown away after the import."]
    chain: Doc[int | None, "As in `links`; null if it links nothing."]
    client: Doc[str, "The address, as a pseudonym unless `--keep-names`."]
    server: Doc[str, "Likewise."]
    port: Doc[int, "The server's."]
    name: Doc[str | None, "The server name in the hello; likewise."]


@row_of("server_configs")
class ServerConfigSpan:
    """One row per Google QUIC server config and server in a capture."""

    run: Doc[int, "The run's number."]
    server: Doc[str, "The address, as a pseudonym unless `--keep-names`."]
    config: Doc[bytes, "The hash of its ID."]
    first_seen: Doc[Time, "When the server first sent it."]
    last_seen: Doc[Time, "And last."]
    ttl_s: Doc[int | None, "Its STTL at first; null in versions without one."]
    expires_in_s: Doc[float | None, "The time from then to its EXPY."]
    turnover_s: Doc[float | None, "From its first sight to that of the server's next config."]


@row_of("browser_tests")
class BrowserTest:
    """One row per browser, mechanism and scenario."""

    run: Doc[int, "The run's number."]
    browser: Doc[str, "Its name."]
    version: Doc[str | None, "Its version, or its User-Agent."]
    mechanism: Doc[str, "The kind of credential."]
    scenario: Doc[str, "What lay between the visits."]
    verdict: Doc[str, "`linked`, `protected`, `not used`, `inconclusive` or `not applicable`."]
    linked: Doc[bool | None, "True for `linked` and false for `protected`."]
    linked_s: Doc[float | None, "The longest gap, or for `prolongation` the chain, across which it was linked."] = None
    detail: Doc[str | None, "The evidence or the cause in words."] = None
    flags: Doc[tuple[str, ...], "Each setting that departs from the browser's defaults."] = ()


@row_of("browser_connections")
class BrowserConnection:
    """One row per connection that the observing server saw."""

    run: Doc[int, "The run's number."]
    browser: Doc[str, "Its name."]
    scenario: Doc[str, "The scenario."]
    visit: Doc[int, "Its visit, counted from 1. The second is the control."]
    connection: Doc[int, "Its number within the run."]
    time: Doc[Time, "When it began."]
    client: Doc[str, "Where it came from."]
    mechanism: Doc[str, "The kind of credential that its server issues."]
    linked_to: Doc[int | None, "The first connection that the credential it presented was issued or seen in."]


@row_of("findings")
class Finding(Row):
    """One row per finding of an audit, or one without a finding for a target that has none."""

    finding: Doc[str | None, "Its stable id."] = None
    severity: Doc[str | None, "`info`, `low`, `medium` or `high`."] = None
    evidence: Doc[str | None, "What the host did."] = None
    why: Doc[str | None, "Why that matters."] = None
    fix: Doc[str | None, "The settings that change it."] = None
    waived: Doc[str | None, "The policy's reason, if it waives the finding."] = None
    feature: Doc[str | None, "The required feature that is missing or unknown, or whose trade-off this is."] = None
    answered_425: Doc[bool | None, "For `early-data`: whether the request drew 425 over every protocol."] = None
    server: Doc[str | None, "Whose settings `fix` names: `nginx`, `haproxy`, `caddy` or `apache`; null for all."] = None
    server_evidence: Doc[str | None, "What that rests on: a header of the host's, or `--server`."] = None
    passed: Doc[tuple[str, ...] | None, "In a target's first row: the checks that were answered and found nothing."] = (
        None
    )
