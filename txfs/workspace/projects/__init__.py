"""Project templates and generated documents. Nothing here writes to the tree."""
