"""The verbs that ask: `predict`, `evaluate`, `calibrate` and `embed`."""
