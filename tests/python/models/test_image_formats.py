"""WebP, GIF and BMP, pixel for pixel against Pillow."""

import io
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.models.image_files import CLEAR, COLOURS, FILES, GIF, bmp, placed
from support.models.vision_models import file_of, picture
from support.paths import BUILD


@pytest.fixture
def decode(tmp_path):
    """Gives each file's pixels, or its refusal."""

    def run(files):
        paths = [tmp_path / str(number) for number in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        subprocess.run([BUILD / "tests" / "decode_image", *paths], check=True)
        for path in paths:
            made = path.with_suffix(".ppm")
            yield (
                np.array(Image.open(made))
                if made.exists()
                else path.with_suffix(".txt").read_text()
            )

    return run


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


@pytest.mark.parametrize("name", FILES)
def test_the_pixels_are_pillows(decode, name):
    (pixels,) = decode([FILES[name]])
    np.testing.assert_array_equal(pixels, as_shown(FILES[name]))


def test_files_that_are_decoded_in_slices(decode):
    large = picture(300, 200)
    large.putalpha(CLEAR.getchannel("A").resize(large.size))
    files = [file_of(large, "WEBP", quality=95), file_of(large, "WEBP", lossless=True)]
    for pixels, file in zip(decode(files), files, strict=True):
        assert len(file) > 5 * 4096
        np.testing.assert_array_equal(pixels, as_shown(file))


def test_a_file_that_is_cut_anywhere_is_refused_unless_its_pixels_are_whole(decode):
    cuts = [
        (name, file[:end])
        for name, file in FILES.items()
        for end in {*range(12, len(file), 37), *range(len(file) - 8, len(file))}
    ]
    for (name, cut), result in zip(cuts, decode([cut for _, cut in cuts]), strict=True):
        if isinstance(result, str):
            assert "cut short" in result, name
        else:
            assert name == "animated.gif" or len(FILES[name]) - len(cut) <= 3, name
            np.testing.assert_array_equal(result, as_shown(FILES[name]))


def test_runs_that_jump_overflow_and_end_early(decode):
    """Pillow reads none of these, so the pixels are those of Microsoft's description."""
    orders = b"\2\5" + b"\0\2\1\1" + b"\x09\7" + b"\0\0" + b"\0\3\1\2\3\0" + b"\0\1"
    (pixels,) = decode([bmp(orders, 8, compression=1, size=(5, 4))])
    rows = [[0] * 5, [1, 2, 3, 0, 0], [0, 0, 0, 7, 7], [5, 5, 0, 0, 0]]
    np.testing.assert_array_equal(pixels, COLOURS[rows])


def test_sizes_are_refused_from_the_header(decode):
    animated = FILES["animated.webp"]
    vast = [
        animated[:24] + struct.pack("<I", 59_999)[:3] * 2 + animated[30:],
        placed(GIF, (60_000, 60_000), (0, 0)),
        placed(GIF, (9, 9), (60_000, 60_000)),
        bmp(b"\0\1", 8, compression=1, size=(60_000, 60_000)),
        bmp(b"", 24, down=True, size=(2**31 - 1, 2**31)),
    ]
    *refusals, empty = decode([*vast, bmp(b"", 24, size=(0, 5))])
    assert all("--image-max-megapixels" in refusal for refusal in refusals)
    assert "no pixels" in empty
