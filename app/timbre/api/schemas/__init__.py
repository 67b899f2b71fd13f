"""Pydantic models of request parameters, request bodies and responses."""
