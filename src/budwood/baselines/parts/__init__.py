"""Networks and memories that several stream methods share."""
