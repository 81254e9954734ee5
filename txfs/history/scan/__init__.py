"""Scans: detect what other programs changed in a tree, and record it in the change log."""
