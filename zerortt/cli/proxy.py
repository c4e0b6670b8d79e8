"""`zerortt proxy`"""

from typing import Annotated

import typer

from zerortt.cli.output import say

Where = Annotated[str, typer.Option("--listen", metavar="IP:PORT", help="Where it listens.")]
Resolver = Annotated[
    str | None,
    typer.Option(metavar="IP[:PORT]", envvar="ZERORTT_RESOLVER", show_envvar=False, help="Default: the system's."),
]

app = typer.Typer(
    no_args_is_help=True,
    help="Run a proxy of one of the proposed protocols. They are research prototypes."
    "\n\n\b\nExample:\n  zerortt proxy turbotls-server 127.0.0.1:443",
)


@app.command()
def turbotls_server(
    server: Annotated[str, typer.Argument(metavar="IP[:PORT]", help="The TLS server behind it.")],
    listen: Where = "127.0.0.1:4433",
    sessions: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many may wait for their TCP connection.")
    ] = 250,
) -> None:
    """Take TurboTLS on UDP and TCP, in front of an unmodified TLS server.

    \b
    Example:
      zerortt proxy turbotls-server 127.0.0.1:443 --listen 192.0.2.1:4433
    """
    from zerortt.proposals.standalone import peer_of, serve
    from zerortt.proposals.turbotls.server import TurboServer

    backend = peer_of(server, "the server", 443)
    serve(TurboServer(backend, sessions).listen, listen, say, backend)


@app.command()
def turbotls_client(
    target: Annotated[
        str,
        typer.Argument(
            metavar="HOST[:PORT]",
            help="An address must speak TurboTLS. A name gets it if its HTTPS record has the flag.",
        ),
    ],
    listen: Where = "127.0.0.1:8443",
    resolver: Resolver = None,
    requests: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="Datagrams to ask for.")] = 8,
    wait_ms: Annotated[int, typer.Option(metavar="MS", min=0, max=1000, help="For them, once TCP is connected.")] = 2,
) -> None:
    """Carry an unmodified client's TLS to a TurboTLS server.

    \b
    Example:
      zerortt proxy turbotls-client example.com:4433 &
      curl --connect-to ::127.0.0.1:8443 https://example.com/
    """
    from zerortt.proposals.standalone import on_tcp, peer_of, serve
    from zerortt.proposals.turbotls.client import TurboClient

    asked = peer_of(resolver, "--resolver", 53) if resolver else None
    onward = peer_of(target, "the target", 443, names=True)
    serve(on_tcp(TurboClient(onward, asked, requests=requests, wait_s=wait_ms / 1000)), listen, say, onward)


@app.command()
def quicsocks(
    listen: Where = "127.0.0.1:1080",
    resolver: Resolver = None,
    clients: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="Whom it serves. Default: loopback. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CIDR",
            envvar="ZERORTT_ALLOW",
            show_envvar=False,
            help="Relay to this special-purpose range too. Repeatable.",
        ),
    ] = None,
) -> None:
    """Relay QUIC handshakes as a SOCKS 5 proxy that resolves the name and answers Retry.

    \b
    Example:
      zerortt proxy quicsocks --listen 192.0.2.53:1080 --clients 192.0.2.0/24
    """
    from zerortt.proposals.quicsocks.proxy import LOOPBACK, QuicSocksProxy
    from zerortt.proposals.standalone import on_tcp, peer_of, ranges_of, serve

    asked = peer_of(resolver, "--resolver", 53) if resolver else None
    proxy = QuicSocksProxy(asked, ranges_of(clients or LOOPBACK, "--clients"), ranges_of(allow or (), "--allow"))
    serve(on_tcp(proxy), listen, say)
