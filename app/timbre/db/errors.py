"""Storage errors."""

from timbre.errors import TimbreError


class DatabaseUnavailable(TimbreError):
    code = "unavailable"


class NewerSchema(TimbreError):
    code = "newer_schema"


class InvalidBackup(TimbreError):
    code = "invalid_backup"


class EncryptionKeyError(TimbreError):
    """The encryption key is missing or wrong."""

    code = "encryption_key"


class DamagedValue(EncryptionKeyError):
    """One stored value cannot be decrypted. The message names no host or file, so API clients may read it."""


def format_driver_error(error: Exception) -> str:
    """Return the first line of the driver's message, without the SQL statement."""
    return str(getattr(error, "orig", error)).splitlines()[0]
