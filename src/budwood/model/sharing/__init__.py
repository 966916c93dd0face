"""The verbs that take a model elsewhere: `pack`, `add` and `export`."""
