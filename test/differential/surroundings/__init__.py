"""Varies what surrounds a split node, where the other commands vary what it computes."""
