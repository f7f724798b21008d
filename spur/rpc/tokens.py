"""JSON Web Tokens: making them, and finding out whose one is."""

import contextlib
import os
import pwd
import stat
import time
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import jwt

from spur.conf.model import Config, TokenSettings
from spur.host.calls import Bearer, IssueToken
from spur.host.errors import CannotRun, ErrorCode, Refusal
from spur.host.specs import User
from spur.rpc.identity import MAX_KEY_BYTES, create_key

MAX_TOKEN_LENGTH = 16 << 10
MIN_KEY_BYTES = 32
DEFAULT_LIFESPAN_S = 1800

_KEY_FILE = "jwt_hs256.key"
_TRUSTED_FOR_S = 60
"""After that the user's account is looked up again."""


class Tokens:
    def __init__(self, config: Config, settings: TokenSettings, operators: Collection[int]) -> None:
        """Raises CannotRun."""
        self._settings, self._operators = settings, operators
        self._secret = _read_secret(config, settings)
        self._public_keys = _read_public_keys(config.beside(settings.jwks)) if settings.jwks else {}
        self._verified = lru_cache(4096)(self._verify)

    def issue(self, asker: User, request: IssueToken) -> str:
        """Raises Refusal."""
        settings, name = self._settings, request.user_name or asker.name
        most_s = settings.max_lifespan_s or 1 << 31
        lifespan_s = request.lifespan_s or min(DEFAULT_LIFESPAN_S, most_s)
        if not self._secret:
            raise Refusal(ErrorCode.NO_TOKEN, "AuthAltParameters has jwks and no jwt_key")
        if asker.uid not in self._operators:
            if settings.disable_creation or name != asker.name:
                raise Refusal(ErrorCode.ACCESS_DENIED)
            if lifespan_s > most_s:
                raise Refusal(ErrorCode.INVALID_TIME, f"max_token_lifespan is {most_s} seconds")
        if not _user_named(name):
            raise Refusal(ErrorCode.INVALID_USER, f"there is no user {name[:64]!r}")
        now = int(time.time())
        return jwt.encode({"exp": now + lifespan_s, "iat": now, "sun": name}, self._secret, "HS256")

    def user_of(self, bearer: Bearer) -> User:
        """Raises Refusal."""
        if max(len(bearer.token), len(bearer.user_name)) > MAX_TOKEN_LENGTH:
            raise _refusal(f"it is over {MAX_TOKEN_LENGTH:,} characters long")
        now = time.time()
        user, expires_at = self._verified(bearer, now // _TRUSTED_FOR_S)
        if expires_at <= now:
            raise _refusal("it has expired")
        return user

    def _verify(self, bearer: Bearer, _period: float) -> tuple[User, float]:
        claims = self._claims(bearer.token)
        fields = (self._settings.user_claim, "sun", "username")
        name = next((claims[field] for field in fields if field in claims), None)
        if not isinstance(name, str) or not (user := _user_named(name)):
            raise _refusal("it names no user of this cluster")
        if bearer.user_name in ("", user.name):
            return user, float(claims["exp"])
        if user.uid not in self._operators:
            raise _refusal("only an administrator's token can act for another user")
        if not (other := _user_named(bearer.user_name)):
            raise _refusal(f"there is no user {bearer.user_name[:64]!r}")
        return other, float(claims["exp"])

    def _claims(self, token: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            # Each kind of key has its own algorithm, so a public one can never act as a secret.
            is_shared = header.get("alg") == "HS256"
            if not (key := self._secret if is_shared else self._public_keys.get(header.get("kid"))):
                raise _refusal("it is not signed with a key of this cluster")
            return jwt.decode(
                token,
                key,
                ["HS256" if is_shared else "RS256"],
                options={"require": ["exp"], "verify_aud": False, "verify_iat": False},
            )
        except jwt.ExpiredSignatureError:
            raise _refusal("it has expired") from None
        except (jwt.PyJWTError, RecursionError, OverflowError, TypeError, ValueError) as error:
            raise _refusal(ascii(str(error)[:200])[1:-1]) from None


def _refusal(why: str) -> Refusal:
    return Refusal(ErrorCode.AUTHENTICATION, f"the token is refused: {why}")


def _user_named(name: str) -> User | None:
    with contextlib.suppress(KeyError, ValueError):
        entry = pwd.getpwnam(name)
        return User(entry.pw_uid, entry.pw_gid, entry.pw_name)
    return None


def _read_secret(config: Config, settings: TokenSettings) -> jwt.Key | None:
    if settings.key:
        path = config.beside(settings.key)
    elif settings.jwks:
        return None
    elif not os.path.exists(path := os.path.join(config.state_dir, _KEY_FILE)):
        create_key(Path(path))
    secret = _read(path, stat.S_IRWXO, "is open to all users; chmod 600 it")
    if len(secret) < MIN_KEY_BYTES:
        raise CannotRun(f"{path} must have at least {MIN_KEY_BYTES} random bytes")
    return jwt.Key.from_secret(secret, "HS256")


def _read_public_keys(path: str) -> dict[str | None, jwt.PyJWK]:
    text = _read(path, stat.S_IWOTH, "can be changed by all users; chmod 644 it")
    try:
        keys = jwt.PyJWKSet.from_json(text.decode("utf-8-sig")).keys
    except (jwt.PyJWTError, AttributeError, ValueError) as error:
        raise CannotRun(f"{path} is not a JWKS file: {error}") from error
    if not (usable := {key.key_id: key for key in keys if key.algorithm_name == "RS256"}):
        raise CannotRun(f"{path} has no RS256 key")
    return usable


def _read(path: str, forbidden_mode: int, complaint: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_mode & forbidden_mode:
                raise CannotRun(f"{path} {complaint}")
            return file.read(MAX_KEY_BYTES)
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from error
