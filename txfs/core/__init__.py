"""Types, errors, options and path arithmetic that every other package shares."""
