"""`ref.once(token)`: calls that take effect once, however often they are sent.

1. The sender turns the token and the call into a *stamp*; see `stamps`.
2. It sends that, with the arguments, to the handler's *variant*; see `variants`.
3. The entity looks for a row under the token, unless its `token_filter` rules one out.
4. If there is none, it runs the handler and commits such a row with the state; see `kept_rows`.
5. A day later `_expiry` deletes the row.
"""
