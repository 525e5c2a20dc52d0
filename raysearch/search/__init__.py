"""Which trial runs next, and which stops early. None of it needs Ray."""
