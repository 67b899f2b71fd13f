"""The HTTP and WebSocket interface: routes, schemas, middleware and the server."""
