"""From the files that users bring to stored runs."""
