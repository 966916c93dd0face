"""Where the subjects of a frame are: by a learned finder or by motion, and from frame to frame."""
