"""Adapters, trained by gradient descent where that pays."""
