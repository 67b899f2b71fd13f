"""The console's sign-in link: a single-use token that is exchanged for a session key."""

import time
from dataclasses import dataclass

from timbre.db.database import Database
from timbre.db.repositories import keys
from timbre.db.repositories.keys import KeyKind
from timbre.services.access.authentication import AuthenticationService
from timbre.services.access.caller import COMMAND_LINE, Caller, Scope
from timbre.services.access.keys import KeyService
from timbre.services.errors import Unauthenticated

TOKEN_TTL_SECONDS = 600
_SESSION_TTL_SECONDS = 8 * 3600
_INVALID_TOKEN_MESSAGE = "This link was used or has expired. Sign in with a key, or restart `timbre serve`."


@dataclass(frozen=True)
class SignInService:
    database: Database
    authentication: AuthenticationService
    key_service: KeyService

    def issue_token(self) -> str:
        with self.database.begin_transaction() as transaction:
            for key in keys.list_expired_keys(transaction, COMMAND_LINE.tenant_id):
                if key.kind is KeyKind.SIGN_IN_TOKEN:
                    keys.delete_key(transaction, key.id)
        _, token = self.key_service.create_key(
            COMMAND_LINE, name="Console sign-in link", scopes=[], expires_at=time.time() + TOKEN_TTL_SECONDS
        )
        return token

    def redeem_token(self, token: str, request_id: str | None) -> str:
        """Return the secret of a key with every scope, which the user who started the service can create anyway."""
        try:
            key = self.authentication.admit_request(token)
        except Unauthenticated:
            raise Unauthenticated(_INVALID_TOKEN_MESSAGE) from None
        with self.database.begin_transaction() as transaction:
            if key.kind is not KeyKind.SIGN_IN_TOKEN or not keys.delete_key(transaction, key.id):
                raise Unauthenticated(_INVALID_TOKEN_MESSAGE)
        _, secret = self.key_service.create_key(
            Caller(key.tenant_id, key.id, request_id=request_id),
            name="Console sign-in",
            scopes=list(Scope),
            expires_at=time.time() + _SESSION_TTL_SECONDS,
        )
        return secret
