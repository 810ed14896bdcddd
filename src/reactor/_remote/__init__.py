"""Actors in other systems: addresses, proxies, credits, watches, topics and locks.

A `Node` is one system among several. It reaches each `Peer` through a `Link`, and turns values
into payloads with an `Encoding`. Nothing here knows what either is made of. All of it belongs to
the system's first thread, unless it says otherwise.
"""
