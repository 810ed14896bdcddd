"""Attribute access that runs no `__getattr__` or `__setattr__`. The `.pxd` has the C forms.

Call them as `primitives.name(...)`, because Cython resolves only that spelling to C.
"""

get_attribute = object.__getattribute__
set_attribute = object.__setattr__
