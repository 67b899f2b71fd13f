"""Recipes: TOML files that specify what to train. The built-in recipes are stored in this directory."""
