"""Models trained by other tools."""
