"""HTTP/1.1. httptools checks each head, and `reader` finds where each message ends."""
