"""Queries over the change log, undo and restore."""
