"""Why an image cannot be read. Only a damaged file is to be copied again. No message holds the file's path."""

import errno
import os
import re
import stat
from pathlib import Path

from histoshift.errors import ImageError
from histoshift.io.images.suffixes import OTHER_IMAGE_SUFFIXES, PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES

EXPORT = "export it as an RGB TIFF, JPEG or PNG"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: A decoder's words are all that tells a sound file from a damaged one. A JPEG's "unsupported marker" is damage.
UNSUPPORTED_WORDS = re.compile(
    "unsupported(?! marker)|not supported|n't support|only support|brightfield|find main image|dissimilar main"
    "|unrecognized (image format|subblock|compression)|cannot handle ImageDepth|expected one WSI",
    re.IGNORECASE,
)

_NO_FILE = "no such file; check the path, which in a sheet starts from the sheet's folder"
_NO_PERMISSION = "no permission to read it; change its permissions, or close the program that holds it"
_SYSTEM_CAUSES = {
    errno.ENOENT: _NO_FILE,
    errno.ENOTDIR: _NO_FILE,
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EISDIR: "a folder, not an image; name the files in it",
    errno.ENAMETOOLONG: "its name is too long for this system; check the path, or shorten it",
    errno.ELOOP: "a link that leads back to itself; point it at the image",
}
_HEAD_BYTES = 1 << 16
# What a sound file may really be, by its first bytes.
_KINDS = {
    rb"....ftyp(hei|hev|mif1|msf1)(?!.{0,24}avif)": f"a HEIC photo, which histoshift does not read; {EXPORT}",
    rb"%PDF": f"a PDF, which histoshift does not read; {EXPORT}",
    rb"8BPS": f"a Photoshop file, which histoshift does not read; {EXPORT}",
    rb"\xff\x0a|....JXL ": f"a JPEG XL picture, which histoshift does not read; {EXPORT}",
    rb"\xff\xd8.*?\xff[\xc1\xc3]\0[\x0b\x11][\x09-\x10]": f"a JPEG of over 8 bits a channel; {EXPORT}",
    rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!": "an archive or a document, not an image; unpack it",
    rb"version https://git-lfs": "a Git LFS pointer, not the image; fetch it with 'git lfs pull'",
    rb"\s*<(?i:!doctype html|html)": "a web page, not an image; download the image itself",
    rb".{128}DICM": f"a DICOM file that is not a whole slide ending in .dcm; {EXPORT}",
}


def check_file(path: Path) -> bytes:
    """Raise unless ``path`` is a file that can be opened. Returns its first four bytes."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(mode):
            raise ImageError("a pipe or a device, not a file; save the image as a file")
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise unreadable(error) from error
    except ValueError as error:
        raise ImageError("its name has a character that no file name can have; check the path") from error


def unreadable(error: Exception) -> ImageError:
    """The cause behind an error of the system or of a decoder."""
    if isinstance(error, OSError) and error.errno in _SYSTEM_CAUSES:
        return ImageError(_SYSTEM_CAUSES[error.errno])
    # A damaged header can ask for a position before the file's start, which the system calls invalid.
    if isinstance(error, OSError) and error.strerror and error.errno != errno.EINVAL:
        return ImageError(f"cannot be read ({error.strerror}); check its disk or network share")

    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, NotImplementedError) or UNSUPPORTED_WORDS.search(reason):
        return unsupported(reason)
    return ImageError(f"cannot be read ({reason}); copy it again")


def unsupported(what: str) -> ImageError:
    """For a sound file that uses a part of its format which no reader here takes."""
    return ImageError(f"stored in a way that histoshift does not read ({what}); {EXPORT}")


def unrecognised(path: Path) -> ImageError:
    """The cause when no reader takes a file for its own."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for signature, cause in _KINDS.items():
        if re.match(signature, head, re.DOTALL):
            return ImageError(cause)

    suffix = path.suffix.lower()
    if head and suffix in OTHER_IMAGE_SUFFIXES:
        return ImageError(f"histoshift does not read {suffix} files; {EXPORT}")
    if head and suffix not in PICTURE_SUFFIXES + TIFF_SUFFIXES + SLIDE_SUFFIXES:
        return ImageError(f"not an image of a kind that histoshift reads; {EXPORT}")
    return ImageError("empty, or not an image; copy it again, or save it as JPEG, PNG or TIFF")
