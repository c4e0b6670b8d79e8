"""An operator's findings."""
