"""The studies, and the engine that runs them."""
