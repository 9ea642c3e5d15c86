"""The one HTTP model: servers and keys, connections, and reading a response. It knows no provider's format."""
