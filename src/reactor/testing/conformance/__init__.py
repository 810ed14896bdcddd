"""The tests that every transport must pass. They need the `conformance` extra.

pytest --pyargs reactor.testing.conformance --reactor-transport NAME
"""
