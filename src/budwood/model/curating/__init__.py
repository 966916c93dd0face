"""The verbs that tend labels: `audit`, `suggest`, `rename` and `forget`."""
