"""Methods that learn from a stream of images."""
