"""QUIC address tokens that are shared by a group (Sy 2019, 7.3) or come out of band (8.2)."""
