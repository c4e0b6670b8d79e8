"""Reading QUIC packet headers and transport parameters."""

from collections.abc import Iterator

from aioquic.buffer import Buffer
from aioquic.quic.packet import QuicHeader, pull_quic_header

from zerortt.wire.buffer import Reader

CONNECTION_ID_BYTES = 8
NO_MIGRATION, RETRY_SOURCE_ID = 0x0C, 0x10

# RFC 9000, 18.2; RFC 9221; RFC 9287.
_NUMBERS = {
    0x01: "max_idle_timeout",
    0x03: "max_udp_payload_size",
    0x04: "initial_max_data",
    0x05: "initial_max_stream_data_bidi_local",
    0x06: "initial_max_stream_data_bidi_remote",
    0x07: "initial_max_stream_data_uni",
    0x08: "initial_max_streams_bidi",
    0x09: "initial_max_streams_uni",
    0x0A: "ack_delay_exponent",
    0x0B: "max_ack_delay",
    0x0E: "active_connection_id_limit",
    0x20: "max_datagram_frame_size",
}
_FLAGS = {
    NO_MIGRATION: "disable_active_migration",
    0x0D: "preferred_address",
    0x11: "version_information",
    0x2AB2: "grease_quic_bit",
}
_OF_ONE_CONNECTION = (0x00, 0x02, 0x0F, RETRY_SOURCE_ID)  # connection IDs, and the secret that resets it


def headers_in(datagram: bytes) -> Iterator[QuicHeader]:
    """Yield the headers of a datagram's coalesced packets, up to the first packet that is not QUIC."""
    buffer = Buffer(data=datagram)
    while not buffer.eof():
        start = buffer.tell()
        try:
            header = pull_quic_header(buffer, CONNECTION_ID_BYTES)
            buffer.seek(start + header.packet_length)
        except ValueError:
            return
        yield header


def pull_parameters(extension: bytes) -> dict[int, bytes]:
    reader, parameters = Reader(extension), {}
    while reader:
        kind = pull_varint(reader)
        parameters[kind] = reader.take(pull_varint(reader))
    return parameters


def describe_parameters(parameters: dict[int, bytes]) -> dict[str, int | bool]:
    """Map the parameters' names to their values if numeric, and otherwise to True."""
    described: dict[str, int | bool] = {}
    for kind, value in sorted(parameters.items()):
        if kind in _NUMBERS:
            described[_NUMBERS[kind]] = pull_varint(Reader(value))
        elif kind not in _OF_ONE_CONNECTION and kind % 31 != 27:  # the latter are grease (RFC 9000, 18.1)
            described[_FLAGS.get(kind, f"0x{kind:x}")] = True
    return described


def pull_varint(reader: Reader) -> int:
    first = reader.uint(1)
    return int.from_bytes(bytes([first & 0x3F]) + reader.take((1 << (first >> 6)) - 1))
