"""Joint factor analysis: estimation and the trainer."""
