"""Serializes arguments to JSON and back. A value that would not come back exactly the same is refused.

A type that JSON lacks is written as {"$": [tag, ...]}. So is a user's dict that has a "$" key.
"""

from django_jobs.core.codec.decoding import decode_named
from django_jobs.core.codec.encoding import MAX_DEPTH, TOO_LARGE, encode_named
from django_jobs.core.codec.instances import Instances

__all__ = ["MAX_DEPTH", "TOO_LARGE", "Instances", "decode_named", "encode_named"]
