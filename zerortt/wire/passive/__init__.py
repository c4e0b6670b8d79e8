"""What someone without keys can read of other people's connections."""
