"""QuicSocks (Sy 2019, 9.3): a QUIC handshake through a SOCKS proxy that resolves the name."""
