"""An ASGI application on uvicorn, in the lab's thread."""

from pathlib import Path

import uvicorn

from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.proposals.resolverless.middleware import App


def serve_asgi(embedded: EmbeddedServers, app: App, pem: Path | None, address: str = "127.0.0.1", port: int = 0) -> int:
    """Serve an app and return the port. `pem` holds a certificate and key; without it, serve plain HTTP."""
    config = uvicorn.Config(
        app, interface="asgi3", lifespan="off", log_config=None, proxy_headers=False, ssl_certfile=pem
    )
    server, sock = uvicorn.Server(config), listener(address, port)

    async def serve() -> None:
        try:
            await server.serve([sock])
        finally:
            for listening in getattr(server, "servers", ()):
                listening.close()

    async def start() -> None:
        embedded.spawn(serve())

    embedded.call(start())
    return int(sock.getsockname()[1])
