"""Path resolution and access control."""
