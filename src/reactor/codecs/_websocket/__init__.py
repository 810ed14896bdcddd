"""WebSocket (RFC 6455): the opening handshake, on `Http`, and then the frames."""
