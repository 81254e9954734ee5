"""Record the events that a client's hooks report."""
