"""Signs a stored job's references to code again, so that a process with another SECRET_KEY can load the job."""

import json
import re

from django.conf import settings
from django.core.signing import Signer

from django_jobs.core import loading
from django_jobs.core.closures.calls import SIGNATURE, sign_call
from django_jobs.core.codec.references import SALT
from django_jobs.core.envelope import Envelope, compact_json

# A tag whose first part is "module:name:signature". Inside a JSON string, the quotes would be escaped.
_REFERENCE = re.compile(r'(\{"\$":\["(?!safe")\w+",")([\w.\\]+:[\w.\\]+):[\w-]{43}"')


def is_authentic(stored: Envelope) -> bool:
    """Return whether this project's key, or one of its fallbacks, made all of the job's signatures."""
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    return any(compact_json(resigned(stored, key)) == compact_json(stored) for key in keys)


def resigned(stored: Envelope, key: str | bytes) -> Envelope:
    copy = json.loads(with_resigned_references(compact_json(stored), key))
    for member in {"module", "loader"} & copy.keys():
        path = copy[member].rpartition(":")[0]
        copy[member] = f"{path}:{loading.signer(member, copy['job']).signature(path, key)}"
    if SIGNATURE in (arguments := copy["args"]):
        del arguments[SIGNATURE]
        arguments[SIGNATURE] = sign_call(copy["job"], arguments, key)
    return copy  # type: ignore[no-any-return]


def with_resigned_references(text: str, key: str | bytes) -> str:
    def sign(match: re.Match[str]) -> str:
        path = json.loads(f'"{match[2]}"')
        return f'{match[1]}{match[2]}:{Signer(salt=SALT).signature(path, key)}"'

    return _REFERENCE.sub(sign, text)
