"""The network interfaces: the MCP server and the timeline web application."""
