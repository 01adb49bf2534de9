"""Masks secrets in text that the admin shows."""

import re
from urllib.parse import unquote

from django.views.debug import SafeExceptionReporterFilter

from django_jobs.core.secret_names import is_secret

MASK = SafeExceptionReporterFilter.cleansed_substitute

_URL = re.compile(r"""(?:(?<![\w+.-])[\w+.-]++://|(?<![^\s"'(=])/)[^\s"'<>]+""")
_URL_PARTS = re.compile(r"([\w+.-]+://[^/?#]*|)([^?#]*)(.*)")
# A password may contain "/" or "@", so it extends to the last "@". If the text was cut short, there is no "@".
_PASSWORD = re.compile(r"(://[^/:@\[]*:)(?!\d+(?:[/?#]|\W*$))(?:.*(?=@)|[^/]*$)")
_LONE_USER = re.compile(r"(?<=://)[^/:@?#]+(?=@)")
_ASSIGNMENT = re.compile(r"(?<![\w.%\[\]-])([\w.%\[\]-]++)=([^\s&;#]+)")
# A quoted name and its value, as in JSON. The value is a string, a list or object without nesting, or a number.
_JSON_MEMBER = re.compile(r"""("([\w.-]++)"\s*+:\s*+)("(?:[^"\\]|\\.)*+"?|[\[{][^\[\]{}]*+[\]}]|[\d.-]++)""")
_HEADER = re.compile(r"^([\w-]+): .+", re.M)
_MAY_HOLD_A_SECRET = re.compile("[/=:]|Bearer")  # Each of the patterns that mask_text() applies needs one of these.
_BEARER = re.compile(r"\b(Bearer) \S+")
_PRECEDES_A_TOKEN = re.compile(r"token|secret|reset|verif|confirm|activat|invit|unsubscribe|magic", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]{1,19}\d?|[A-Z]{1,19}|\d*")
_FILE_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


def mask_text(text: str) -> str:
    """Mask the secrets in URLs, in JSON, in `name=value` pairs and in header lines."""
    if not _MAY_HOLD_A_SECRET.search(text):
        return text
    text = _JSON_MEMBER.sub(_mask_member, text)
    text = _ASSIGNMENT.sub(lambda pair: f"{pair[1]}={MASK}" if is_secret(pair[1]) else pair[0], mask_urls(text))
    text = _HEADER.sub(lambda line: f"{line[1]}: {MASK}" if is_secret(line[1]) else line[0], text)
    return _BEARER.sub(rf"\1 {MASK}", text)


def mask_urls(text: str) -> str:
    """Mask the passwords and tokens in each URL, and leave the rest of the text as it is."""
    return _URL.sub(lambda url: _mask_url(url[0]), text) if "/" in text else text


def _mask_member(member: re.Match[str]) -> str:
    head, name, value = member.groups()
    return head + (MASK if is_secret(name) else _JSON_MEMBER.sub(_mask_member, value))


def _mask_url(url: str) -> str:
    url = _LONE_USER.sub(MASK, _PASSWORD.sub(rf"\1{MASK}", url))
    origin, path, rest = _URL_PARTS.findall(url)[0]
    segments, follows_a_hint = [], False
    for segment in path.split("/"):
        segments.append(MASK if segment and (follows_a_hint or _looks_like_a_token(segment)) else segment)
        follows_a_hint = follows_a_hint or bool(_PRECEDES_A_TOKEN.search(segment))
    return f"{origin}{'/'.join(segments)}{rest and re.sub(r'[^?&#]+', _mask_parameter, rest)}"


def _mask_parameter(parameter: re.Match[str]) -> str:
    name, equals, value = parameter[0].partition("=")
    if not equals:
        return MASK if _looks_like_a_token(name) else name
    plain = unquote(value)
    # The value may itself be a URL, as in "?next=".
    has_secret = mask_urls(plain) != plain if "/" in plain and _URL.match(plain) else _looks_like_a_token(plain)
    return f"{name}={MASK}" if has_secret or name == "code" or is_secret(name) else parameter[0]


def _looks_like_a_token(text: str) -> bool:
    """Return whether the text is long, and is neither a file name nor a slug of words and numbers."""
    if len(text) < 16 or _FILE_EXTENSION.search(text):
        return False
    return not all(_WORD.fullmatch(part) for part in re.split(r"[-_.+, ]", text))
