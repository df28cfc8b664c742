"""What a person reviews, and the decisions that come back."""
