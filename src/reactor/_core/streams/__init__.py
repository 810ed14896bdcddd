"""Streams: `Ref.stream`, and the generator handlers that it reads.

A stream is one ask that lasts until its generator ends. So it is routed, refused, given up and
searched for deadlocks as any ask is. Its items travel beside it, in batches, to the `ItemReceiver`
that the ask carries.

A *stretch* is the generator's code from one resumption to its next `yield`, or to its end.
"""
