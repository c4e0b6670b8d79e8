"""Telling the faults of our own machine and network from those of the hosts."""
