"""Topics, requests and replies, free of I/O and shared by node and client."""
