"""Embedding extractors, with one back end each and a fusion of their scores."""
