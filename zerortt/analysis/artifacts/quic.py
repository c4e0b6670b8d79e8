"""Who speaks QUIC, and which of its shortcuts they offer."""

from zerortt.analysis.artifacts.adoption import Series, adoption
from zerortt.analysis.artifacts.base import Artifact, Built
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run

_COMMAND = "zerortt scan LIST --probes quic"
_SILENCE = (
    "Silence on UDP is null, not a no, and most hosts without QUIC are silent: read “of all” as a lower bound, and "
    "“of answered” as a share of QUIC hosts."
)


def _versions(reader: FrameReader, run: Run) -> Built:
    frame = reader.frame(run, "quic", "rank", "family", "supported", "google_quic")
    series = [Series("Google QUIC offered", "google_quic", "gQUIC support"), Series("HTTP/3 handshake", "supported")]
    notes = (
        "The study counted replies to a Google QUIC hello. That protocol is retired, so here it counts if version "
        f"negotiation names it. {_SILENCE}"
    )
    return adoption("sy-tab-6.2", series, reader, run, frame, notes)


def _shortcuts(reader: FrameReader, run: Run) -> Built:
    verdicts = ("supported", "retry", "new_token", "token_skips_retry", "early_data_accepted")
    frame = reader.frame(run, "quic", "rank", "family", *verdicts)
    series = [
        Series("Retry", "retry"),
        Series("Token issued", "new_token"),
        Series("Token skips Retry", "token_skips_retry"),
        Series("0-RTT accepted", "early_data_accepted"),
        Series("Token skips Retry, among hosts with a token", "token_skips_retry", among="new_token"),
        Series("0-RTT among QUIC hosts", "early_data_accepted", among="supported"),
    ]
    issuers = frame[frame["new_token"].fillna(False)]
    notes = (
        f"{int(frame['supported'].sum()):,} targets speak QUIC and {len(issuers):,} issue a token. The tokens of "
        f"{int(issuers['token_skips_retry'].notna().sum()):,} could be tested, which takes a server that sends a "
        f"Retry. {_SILENCE}"
    )
    return adoption("quic-shortcuts", series, reader, run, frame, notes)


VERSIONS = Artifact("sy-tab-6.2", "Google QUIC and HTTP/3 by tier", ("quic",), _COMMAND, _versions)
SHORTCUTS = Artifact("quic-shortcuts", "Retry, tokens and 0-RTT in QUIC by tier", ("quic",), _COMMAND, _shortcuts)
