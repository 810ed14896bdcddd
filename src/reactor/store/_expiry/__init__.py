"""Deleting what has lived long enough: states with `expire_after`, and the results of `once`.

Such a row has the time of its last change in the column where a letter has its due time. So a
change writes no second row, an index finds the oldest rows, and another `expire_after` applies to
the stored rows as it is.

| Module | Job |
|---|---|
| `lifetimes` | decides whether a row has expired |
| `loading` | in an entity: erases its expired state before that could be seen |
| `holds` | keeps the first process from changing the rows of an entity that has loaded them |
| `passes` | in the first process: deletes the expired rows that no entity holds |
| `dating` | gives a time to the rows that were written before their class had `expire_after` |
| `expirer` | owns the tasks of the last two |
"""
