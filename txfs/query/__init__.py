"""Read-only queries: file content, directory listings, searches and workspace status."""
