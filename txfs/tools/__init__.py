"""The tool definitions, and the registry that the MCP server and `txfs call` both serve."""
