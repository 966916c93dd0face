"""The verbs that teach: `learn`, `stream`, `watch` and `observe`."""
