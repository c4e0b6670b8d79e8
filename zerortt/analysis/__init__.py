"""Frames in, frames out: shares, figures and the report. Nothing here touches the network."""
