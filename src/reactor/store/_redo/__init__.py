"""Saving an entity's ordinary attributes, and restoring them for a redo or after a rollback.

Start reading at `attributes`.
"""
