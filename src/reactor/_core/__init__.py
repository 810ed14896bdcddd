"""Actors and their scheduler. Knows nothing of sockets beyond the `IoHandler` that it polls."""
