"""What to measure of a trained model, and the rows that the results fill. No torch."""
