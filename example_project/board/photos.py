"""The picture work behind the photo chain: bytes in, bytes out."""

from io import BytesIO
from typing import IO

from PIL import Image, ImageCms, ImageOps

FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
MAX_PIXELS = 50_000_000
_BOUNDS = (1200, 1200)


def encode(upload: IO[bytes]) -> bytes:
    """An upright sRGB PNG, without the metadata that tells where the photo was taken."""
    return _saved(decode(upload), "PNG", compress_level=1)


def decode(upload: IO[bytes]) -> Image.Image:
    """Read every pixel. This raises an error if the file is damaged."""
    image = ImageOps.exif_transpose(Image.open(upload, formats=FORMATS))
    if image.mode == "I;16":
        image = image.point(lambda level: level / 257)  # convert() would clip it to white.
    profile = image.info.get("icc_profile")
    if profile and image.mode in ("RGB", "RGBA", "CMYK"):
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        image = ImageCms.profileToProfile(image, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=mode)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.info.clear()
    return image


def optimise(encoded: IO[bytes]) -> bytes:
    """A WebP no larger than the page needs."""
    image = Image.open(encoded, formats=["PNG"])
    image.thumbnail(_BOUNDS)
    return _saved(image, "WEBP", quality=80)


def _saved(image: Image.Image, kind: str, **options: int) -> bytes:
    output = BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()
