"""A QUIC client on aioquic, and the parts of QUIC that can be read without keys."""
