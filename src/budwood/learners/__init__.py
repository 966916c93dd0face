"""Methods that learn from a stream of images. `registry.LEARNERS` finds them by name."""
