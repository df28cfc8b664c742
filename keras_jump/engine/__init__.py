"""What trains any method that keeps state for each sample. It knows nothing of how samples are judged."""
