"""`zerortt audit`, which tells operators what to change on their own hosts."""
