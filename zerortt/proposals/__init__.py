"""Research prototypes of the protocols that the studies propose. docs/proposals.md has their wire formats."""
