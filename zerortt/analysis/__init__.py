"""Statistics, simulations, figures and the report, all from stored rows. Nothing here touches the network."""
