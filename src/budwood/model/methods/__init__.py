"""The methods that a model can store."""
