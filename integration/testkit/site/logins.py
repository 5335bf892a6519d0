"""The site's side of each login: what it issued, and whether a browser still holds that."""

import hmac
import secrets
from dataclasses import dataclass, field

USER = "ada"
PASSWORD = "correct-horse"

# The kinds that travel in headers, with their cookie attributes. kinds.js stores the others.
COOKIE_KINDS = {
    "session_cookie": "HttpOnly",
    "lasting_cookie": "HttpOnly; Max-Age=86400",
    "partitioned_cookie": "HttpOnly; Secure; SameSite=None; Partitioned",
}
KINDS = (
    *COOKIE_KINDS,
    "local_storage",
    "session_storage",
    "indexed_db",
    "crypto_key",
    "opfs",
    "cache_storage",
    "service_worker",
)


@dataclass
class KindLogins:
    """One token for each kind of state. Only the newest counts, so an old copy is signed out."""

    tokens: dict[str, str] = field(default_factory=dict)

    def issue(self, kind: str) -> str:
        self.tokens[kind] = secrets.token_hex(16)
        return self.tokens[kind]

    def accepts(self, kind: str, proof: str | None) -> bool:
        token = self.tokens.get(kind)
        if token is None:
            return False
        if kind == "crypto_key":  # The page cannot read the key back, only sign with it.
            return proof == hmac.new(token.encode(), b"proof", "sha256").hexdigest()
        return proof == token


@dataclass
class RotatingLogin:
    """A single-use token. Presenting a spent one revokes the login, as theft detection does."""

    current: str | None = None
    spent: set[str] = field(default_factory=set)
    replays: int = 0

    def issue(self) -> str:
        self.current = secrets.token_hex(16)
        return self.current

    def exchange(self, token: str | None) -> str | None:
        """The next token, or None if this one does not sign in."""
        if token in self.spent:
            self.replays += 1
            self.current = None
        if token is None or token != self.current:
            return None
        self.spent.add(token)
        return self.issue()
