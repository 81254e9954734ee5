"""The write path: lock, apply to an overlay, plan, commit and recover. No other package changes files."""
