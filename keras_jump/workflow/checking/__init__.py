"""Looks at the samples before training: their labels, their files, and what identifies each."""
