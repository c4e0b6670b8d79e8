import pytest

from zerortt.net import resolvconf


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            b"nameserver 127.0.0.1:5353\nnameserver 127.0.0.2#a.test\nnameserver a.test\nnameserver 127.0.0.9",
            ["127.0.0.9"],
        ),
        (b"# nameserver 127.0.0.2\n;nameserver 127.0.0.3\nnameserver\t127.0.0.4 # caf\xe9\n", ["127.0.0.4"]),
        (b" nameserver 127.0.0.2\nNameserver 127.0.0.3\nnameserver\n127.0.0.4\nnameserver ::1\n", ["::1"]),
        (b"options timeout:x ndots:\nsearch a..b\ndomain\nnameserver 127.0.0.2 127.0.0.3\n", ["127.0.0.2"]),
        (b"".join(b"nameserver 127.0.0.%d\n" % n for n in (999, 2, 3, 4, 5)), ["127.0.0.2", "127.0.0.3", "127.0.0.4"]),
        (b"nameserver fe80::1%lo\nnameserver ::1%lo\n", ["fe80::1%lo", "::1"]),
        (b"nameserver 127.2\nnameserver 0.0.0.0\nnameserver ::ffff:127.0.0.3", ["127.0.0.2", "127.0.0.1", "127.0.0.3"]),
        (b"search a.test\n", ["127.0.0.1"]),
        (b"nameserver 127.0.0.2\r\n", ["127.0.0.1"]),
        (None, ["127.0.0.1"]),
    ],
)
def test_the_systems_resolvers_are_those_that_libc_would_ask(tmp_path, monkeypatch, content, expected):
    path = tmp_path / "resolv.conf"
    if content is not None:
        path.write_bytes(content)
    monkeypatch.setattr(resolvconf, "RESOLV_CONF", path)
    assert [(server.address, server.port) for server in resolvconf.system_resolvers()] == [(a, 53) for a in expected]
