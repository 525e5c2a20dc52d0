"""What a launch runs on the head and the workers. Only the driver imports torch."""
