"""The studies' simulations: numbers in, frames out."""
