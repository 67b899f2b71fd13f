"""Encrypts a job's checkpoints and shards on disk with AES-256-GCM.

Each job has a random key, stored as one of its files. A key rotation therefore re-encrypts only that key, and a scratch
directory that outlives its job is unreadable.
"""

import secrets
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from timbre.services.errors import DamagedValue
from timbre.services.jobs.files import JobFileStore
from timbre.services.jobs.leases import Lease

_KEY_FILE_NAME = "scratch-key"
_KEY_BYTES, _NONCE_BYTES, _TAG_BYTES = 32, 12, 16


def ensure_scratch_key(job_files: JobFileStore, lease: Lease) -> bytes:
    """Return the job's key, which its first attempt generates."""
    if not (key := job_files.read_file(lease.job_id, _KEY_FILE_NAME)):
        key = secrets.token_bytes(_KEY_BYTES)
        job_files.write_file(lease, _KEY_FILE_NAME, key)
    return key


@dataclass(frozen=True)
class ScratchCipher:
    """The format is nonce, ciphertext, tag. `AESGCM` is not used, since it limits the input to 2 GiB."""

    key: bytes = field(repr=False)

    def encrypt_content(self, plaintext: bytes, checkpoint_name: str) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        encryptor = Cipher(algorithms.AES(self.key), modes.GCM(nonce)).encryptor()
        encryptor.authenticate_additional_data(checkpoint_name.encode())
        return b"".join([nonce, encryptor.update(plaintext), encryptor.finalize(), encryptor.tag])

    def decrypt_content(self, content: bytes, checkpoint_name: str) -> bytes:
        try:
            mode = modes.GCM(content[:_NONCE_BYTES], content[-_TAG_BYTES:])
            decryptor = Cipher(algorithms.AES(self.key), mode).decryptor()
            decryptor.authenticate_additional_data(checkpoint_name.encode())
            plaintext = decryptor.update(memoryview(content)[_NONCE_BYTES:-_TAG_BYTES])
            decryptor.finalize()
        except InvalidTag, ValueError:
            raise DamagedValue(f"The checkpoint {checkpoint_name} is damaged. Submit the job again.") from None
        return plaintext
