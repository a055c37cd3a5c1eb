"""`lowtide metrics`: the figures of `lowtide top`, for Prometheus."""

from __future__ import annotations

import argparse
import sys

_LOOPBACK = "127.0.0.1"


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "metrics",
        help="print or serve the figures of your running jobs for Prometheus",
        description="Print the figures of your jobs in Prometheus's format, or serve them.",
    )
    parser.add_argument("--port", type=int, help="serve on this port; 0 takes any free one")
    parser.add_argument("--host", help=f"the address to serve on (default {_LOOPBACK})")
    parser.set_defaults(execute=lambda options: _execute(parser, options))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.port is None and options.host is not None:
        parser.error("--host needs --port N")
    if options.port is not None and not 0 <= options.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, not {options.port}")

    import prometheus_client

    from lowtide.metrics import Collector

    registry = prometheus_client.CollectorRegistry()
    registry.register(Collector())
    if options.port is None:
        sys.stdout.buffer.write(prometheus_client.generate_latest(registry))
        return 0

    host = options.host or _LOOPBACK
    try:
        server, thread = prometheus_client.start_http_server(options.port, host, registry)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        print(
            f"lowtide: error: cannot serve on port {options.port} of {host!r}: {cause}. "
            "Choose another with --port or --host.",
            file=sys.stderr,
        )
        return 1
    address = f"[{host}]" if ":" in host else host
    print(f"lowtide: serving http://{address}:{server.server_port}/metrics", file=sys.stderr)
    thread.join()
    return 0
