"""Which address token a QUIC client presents. tests/proposals/test_tokens.py watches the same on the wire."""

from zerortt.clients.tokens import Token, TokenPolicy, TokenStore

SITE, SOURCE = "site.test", "192.0.2.1"


def store_with(*tokens):
    """Each token is its value, the name that it serves and its rank."""
    store = TokenStore(TokenPolicy())
    for value, name, rank in tokens:
        store.keep(Token(value, name.__eq__, SITE, SOURCE, rank=rank))
    return store


def take_all(store, name):
    return [token.value for token in iter(lambda: store.take(name, SITE, SOURCE), None)]


def test_each_token_is_presented_once_by_rank_and_then_newest_first():
    store = store_with((b"old", "a.test", 0), (b"new", "a.test", 0), (b"foreign", "a.test", 1))
    assert take_all(store, "a.test") == [b"new", b"old", b"foreign"]


def test_a_token_waits_for_a_name_that_it_serves():
    store = store_with((b"for b", "b.test", 0))
    assert (take_all(store, "a.test"), take_all(store, "b.test")) == ([], [b"for b"])
