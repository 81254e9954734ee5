"""Revert and blame versions of a text file with an SCCS-style weave. No I/O."""
