"""Storing the large containers of an entity's state in blocks, so that a commit costs in proportion
to what it changes. `split_state` ties the modules together, so start reading there.

The modules share these terms:

- A *large container* is a list, a dict or the like whose items are stored in rows of their own.
- A *block* is one such row, with the encodings of some neighbouring items. A container's blocks
  form its *chain*.
- The *head* is the entity's own row, with the encoding of the rest of the state.
- An *element* is the encoding of one item, or of a dict's key or value.
- An *edit* replaces a range of a container's items.
"""
