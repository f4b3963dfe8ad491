import socket
from typing import Any

from django.core.management import CommandError
from granian.constants import Interfaces, Loops
from granian.server import MTServer

from config.server.asgi import AsgiApplication


class WebServer(MTServer):
    """Granian in this process.

    Its default server starts a child process, which would load everything a second time and outlive a killed parent.
    """

    def _check_gil(self) -> None:
        """Granian requires free threading for several workers. A single worker does not need it."""


def check_port_available(host: str, port: int) -> None:
    """Granian would share a port that another Granian listens on, and each would get half of the requests."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}. {error}. Choose another with --port.") from None


def serve_until_stopped(application: Any, *, host: str, port: int) -> None:
    server = WebServer(
        "config.wsgi:application",
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        loop=Loops.uvloop,
        websockets=False,
        log_enabled=False,
    )
    server.serve(target_loader=lambda: AsgiApplication(application), wrap_loader=False)
