"""What is measured: the studies and their probes. `engine` runs them."""
