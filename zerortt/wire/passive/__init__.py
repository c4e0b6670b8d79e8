"""Reading handshakes from captured packets, as an observer without keys can."""
