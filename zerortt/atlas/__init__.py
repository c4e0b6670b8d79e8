"""RIPE Atlas: how far clients are from their resolvers."""
