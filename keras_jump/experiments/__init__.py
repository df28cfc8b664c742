"""Runs that compare methods on data whose true labels are known."""
