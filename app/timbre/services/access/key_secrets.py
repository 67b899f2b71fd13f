"""The secrets of API keys."""

import hashlib
import secrets


def generate_secret() -> str:
    return f"timbre_{secrets.token_urlsafe(32)}"


def compute_digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
