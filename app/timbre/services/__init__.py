"""The use cases and their transaction boundaries: blocking code that imports neither HTTP nor SQL libraries."""
