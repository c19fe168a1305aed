"""Reads pictures of text with the tesseract program, whichever way up they lie."""

import io
import os
import subprocess
from itertools import groupby
from typing import NamedTuple

from PIL import Image, ImageOps, ImageSequence

from .replies import RefusedError, Reply

MAX_PIXELS = 9_000_000  # an A4 page at 300 dots an inch

# tesseract gives each word a confidence from 0 to 100. Clean print that is the right way up has a
# mean of about 90. Print that is upside down, and a photograph of something else, have under 50.
_UPRIGHT = 75
_LEGIBLE = 40


class _Reading(NamedTuple):
    """What tesseract made of a picture.

    Attributes:
        sure_letters: How many characters are in words that it is confident of.
        confidence: The mean over all characters.
    """

    sure_letters: int
    confidence: float
    text: str


def read_image(data: bytes) -> Reply:
    Image.MAX_IMAGE_PIXELS = None  # The worker's limit on memory takes the place of this one.
    with Image.open(io.BytesIO(data)) as image:
        image.draft("L", image.size)  # A JPEG file is then decoded straight to grey.
        pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        texts = [recognise(_grey(page)) for page in pages]
    return {"text": "\n\n".join(filter(None, texts))}


def _grey(page: Image.Image) -> Image.Image:
    """The page as a viewer shows it, on white paper."""
    page = ImageOps.exif_transpose(page)
    if page.has_transparency_data:
        page = Image.alpha_composite(Image.new("RGBA", page.size, "white"), page.convert("RGBA"))
    elif page.mode.startswith("I;16"):
        page = page.convert("I").point(lambda value: value / 256)
    return page.convert("L")


def recognise(page: Image.Image) -> str:
    """The text of a grey picture, which is turned until it reads well. Empty if it never does.

    tesseract can detect the orientation itself, but not from the few lines of a receipt or a note.
    """
    readings = []
    for degrees in 0, 180, 90, 270:
        readings.append(reading := _tesseract(page.rotate(degrees, expand=True)))
        if reading.confidence >= _UPRIGHT and reading == max(readings):
            break
    best = max(readings)
    return best.text if best.confidence >= _LEGIBLE else ""


def _tesseract(page: Image.Image) -> _Reading:
    languages = os.environ.get("TEXTKNN_OCR_LANGUAGES", "eng")
    page.save(file := io.BytesIO(), "PPM")
    try:
        done = subprocess.run(
            ["tesseract", "stdin", "stdout", "-l", languages, "-c", "tessedit_create_tsv=1"],
            input=file.getbuffer(),
            capture_output=True,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},
            check=False,
        )
    except FileNotFoundError:
        raise RefusedError("a scan, and the tesseract program is not installed") from None
    if b"Failed loading language" in done.stderr:
        raise RefusedError(f"a scan, and tesseract lacks the language data for {languages}")
    if done.returncode:
        raise RefusedError("a scan on which tesseract failed")
    # A row has five numbers for its place in the layout, and ends with a confidence and a word.
    rows = (line.split("\t") for line in done.stdout.decode(errors="replace").splitlines()[1:])
    words = [(row[:5], float(row[10]), row[11]) for row in rows if "".join(row[11:]).strip()]
    lines = (" ".join(word for *_, word in line) for _, line in groupby(words, lambda w: w[0]))
    each_letter = [confidence for _, confidence, word in words for _ in word]
    sure_letters = sum(confidence >= _UPRIGHT for confidence in each_letter)
    return _Reading(sure_letters, sum(each_letter) / max(len(each_letter), 1), "\n".join(lines))
