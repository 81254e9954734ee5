"""All system calls on a user's files, plus lock files and the sandbox."""
