"""Image classifiers that keep learning."""
