"""Finding defects from good parts alone."""
