"""Encrypts arguments and results with a key derived from SECRET_KEY."""

import json
from base64 import urlsafe_b64encode
from typing import Any

from django.conf import settings
from django.utils.crypto import salted_hmac

from django_jobs import parsing
from django_jobs.conf import cached_from_settings
from django_jobs.core.envelope import Envelope
from django_jobs.exceptions import InvalidOption, UnknownJob


@cached_from_settings
def get_cipher() -> Any:
    try:
        from cryptography.fernet import Fernet, MultiFernet
    except ImportError as error:
        raise InvalidOption(f"A job has encrypt=True, {parsing.needs_extra('encryption', error)}") from error
    secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    keys = [salted_hmac("django_jobs.encryption", "", secret, algorithm="sha256").digest() for secret in secrets]
    return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])


def encrypt(json_text: str) -> str:
    """Encrypt the text, and return the token as a JSON string."""
    return f'"{get_cipher().encrypt(json_text.encode()).decode()}"'


def decrypt(token: str) -> Any:
    try:
        cipher = get_cipher()
    except InvalidOption as error:
        raise UnknownJob(str(error)) from None
    from cryptography.fernet import InvalidToken

    try:
        return json.loads(cipher.decrypt(token))
    except (InvalidToken, ValueError):
        raise UnknownJob(
            "The job was not encrypted with this SECRET_KEY. If the key was changed, add the old one to "
            "SECRET_KEY_FALLBACKS."
        ) from None


def stored_arguments(stored: Envelope) -> dict[str, Any]:
    return decrypt(stored["sealed"]) if "sealed" in stored else stored["args"]
