"""From labelled images to new experts."""
