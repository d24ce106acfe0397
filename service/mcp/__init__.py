"""Verilane as an MCP server. The caller is an agent, and is not trusted."""
