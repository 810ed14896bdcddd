"""The encoding of values that are stored or sent to another node.

There is one rule: a value comes back equal and of the same type at every depth, or it is refused
before anything has happened, by an error that names the field. `codec` applies the rule, so start
reading there.

The modules share these terms:

- A *tree* is msgpack data as Python objects: scalars, lists and dicts. See `trees`.
- A *shape* checks, writes and reads the values of one annotation. See `shapes`.
- The *natural form* of a value is msgspec's own encoding of it.
- The *exact form* is the tree that a shape writes, for a value that the natural form would change
  or whose annotation names a class of Pydantic or NumPy.
- The *plain form* is a tree that records its own types, for a value with no annotation. See
  `plain`.

This file imports nothing, so that `signatures` can be used where msgspec is not installed.
"""
