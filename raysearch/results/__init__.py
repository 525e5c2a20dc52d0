"""What a run has done, what is left, and the tables that its records give. No torch."""
