"""CURVE keys, for a daemon that listens on TCP."""

from dataclasses import dataclass, field

import zmq


@dataclass(frozen=True)
class Keys:
    """Each is 40 characters of Z85."""

    server: bytes
    public: bytes
    secret: bytes = field(repr=False)

    def socket_options(self) -> dict[int, int | bytes]:
        return {zmq.CURVE_SERVERKEY: self.server, zmq.CURVE_PUBLICKEY: self.public, zmq.CURVE_SECRETKEY: self.secret}
