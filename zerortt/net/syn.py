"""What became of a SYN with the Fast Open option, however it was sent."""

from dataclasses import dataclass

from zerortt.wire.tcp import FastOpen

# A SYN or SYN-ACK is first sent again after one second (RFC 6298), and Linux's copies drop the option.
PROMPT_S = 0.9


@dataclass(frozen=True, slots=True)
class SynAnswer:
    """`cookie` is one that this answer issued or accepted. `prompt` rules out a retransmission."""

    cookie: FastOpen | None
    data_sent: bool
    data_accepted: bool
    prompt: bool
