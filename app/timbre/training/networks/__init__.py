"""Gradient-based training of the small time-delay networks."""
