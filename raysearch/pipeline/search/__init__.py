"""Which trial runs next, which stops early, and who is told. None of it needs Ray."""
