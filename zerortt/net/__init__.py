"""The one door to the network: sockets, deadlines, pacing, the blocklist, the resolver and web APIs."""
