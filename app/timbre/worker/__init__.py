"""Runs queued jobs. This is the only package that imports both the services and training."""
