"""The command line, the control plane, the service, the MCP server and the demo. Wiring only."""
