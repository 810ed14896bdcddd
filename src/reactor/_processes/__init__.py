"""Worker processes: starting and replacing them, the links among them, and pickling.

Only a system with `processes=` imports this.
"""
