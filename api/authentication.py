from typing import Any

from knox.auth import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from clusters import services


class BearerAuthentication(TokenAuthentication):  # type: ignore[misc]
    def authenticate_credentials(self, token: bytes) -> Any:
        # Knox fails with a server error on bytes that are not UTF-8, as a pasted curly quote can be.
        if not token.isascii():
            raise AuthenticationFailed("Invalid token.")
        user, stored = super().authenticate_credentials(token)
        services.note_token_use(stored)
        return user, stored
