"""How any study is run: scheduling, workers, the health of our network, and campaigns."""
