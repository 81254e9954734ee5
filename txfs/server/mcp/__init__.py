"""The MCP server, over stdio and HTTP. No other package imports the MCP SDK."""
