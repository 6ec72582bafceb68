"""The web server: the page's files, and the state that the page asks for."""

import contextlib
import logging
import os
import pwd
import re
import socket
import sys
from collections.abc import Callable

import flask
import waitress.server

from .history import SPANS_S
from .view import View

# Any port, since a tunnel may end on another. A foreign name that resolves to loopback is how a web site would get in.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _in_hex(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def _owner_of(client: str, server: str) -> int | None:
    """Of a connection's other end, by proc(5). Twice over, since a table that changes can leave a row out."""
    for name in 2 * ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{name}") as table:
            for row in map(str.split, table):
                if row[1].endswith(client) and row[2].endswith(server) and row[9] != "0":  # a closed one has no inode
                    return int(row[7])
    return None


def _may_see(user_id: int | None) -> bool:
    """As for the daemon's own sockets: the user, and the group."""
    if user_id is None or user_id in (0, os.geteuid()):
        return user_id is not None
    try:
        user = pwd.getpwuid(user_id)
    except KeyError:
        return False
    return os.getegid() in os.getgrouplist(user.pw_name, user.pw_gid)


def _create_app(view: View, address: str) -> flask.Flask:
    app = flask.Flask(__name__)

    @app.before_request
    def refuse_strangers() -> None:
        if not _LOOPBACK.fullmatch(flask.request.headers.get("Host", "")):
            flask.abort(403, "The monitor answers only as localhost or 127.0.0.1.")
        client = _in_hex(flask.request.environ["REMOTE_ADDR"], int(flask.request.environ["REMOTE_PORT"]))
        if not _may_see(_owner_of(client, address)):
            flask.abort(403, "The monitor answers only to the user and the group that run it.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.get("/state")
    def state() -> flask.Response:
        query = flask.request.args
        # Another site could not read the answer, but it could keep the daemon restoring images.
        if flask.request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            flask.abort(403, "The state is for the monitor's own page.")
        span = query.get("span_s", str(SPANS_S[0]))
        if span not in map(str, SPANS_S):
            flask.abort(400, f"Expected a span_s among {SPANS_S}.")
        return flask.jsonify(view.describe(int(span), "pictures" in query, query.getlist("have")))

    return app


def create_server(view: View, listener: socket.socket) -> Callable[[], None]:
    """Returns what serves for ever."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that waits for a thread
    app = _create_app(view, _in_hex(*listener.getsockname()))
    server = waitress.server.create_server(app, sockets=[listener], threads=2, max_request_body_size=1024)
    return server.run
