"""Which expert an image belongs to, and when new classes get an expert of their own."""
