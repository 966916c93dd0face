"""What an expert remembers of its images: rows of features, their sums, and any kept pictures."""
