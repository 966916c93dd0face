"""What the experts can tell of images: wrong labels, copies, what to label next, and why."""
