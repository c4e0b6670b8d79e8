"""Resolver-less DNS (Sy 2019, 2.3): a web server sends the addresses of the hosts that its page needs."""
