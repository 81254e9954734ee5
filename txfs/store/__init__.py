"""The SQLite database that holds the change log, blobs, path locks and sessions."""
