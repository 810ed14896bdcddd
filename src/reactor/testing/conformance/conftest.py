"""Gives the harness to this package's tests, and to no others."""

from reactor.testing.conformance.harness import *  # noqa: F403
