"""Add txfs to a client's configuration, and remove it."""
