"""WebP, GIF and BMP files of every layout, among them those that Pillow reads but cannot write."""

import itertools
import struct

import numpy as np
from PIL import Image

from support.models.vision_models import file_of, picture

WIDTH, HEIGHT = 21, 18
OPAQUE = picture(WIDTH, HEIGHT)
CLEAR = Image.merge("RGBA", [*OPAQUE.split(), picture(WIDTH, HEIGHT, 5).getchannel("G")])
INDEXED = OPAQUE.quantize(16)
# Runs of several lengths, which noise would not have.
INDEXES = np.array(INDEXED)[:, np.arange(WIDTH) ** 2 // 40]
COLOURS = np.array(INDEXED.getpalette(), np.uint8).reshape(-1, 3)[:16]


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def animation(kind, first, **options):
    return file_of(first, kind, save_all=True, append_images=[first.rotate(180)], **options)


def inset(image):
    """An encoder cuts such a frame down to what is not transparent."""
    canvas = Image.new("RGBA", (WIDTH + 12, HEIGHT + 9))
    canvas.paste(image, (4, 6))
    return canvas


def placed(file, canvas, corner):
    """A GIF's frame, moved on a canvas of another size."""
    start = file.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)) + 1
    moved = file[10:start] + struct.pack("<2H", *corner) + file[start + 4 :]
    return file[:6] + struct.pack("<2H", *canvas) + moved


def with_local_colours(file):
    """Moves a GIF's table of colours into its frame."""
    flags = file[10]
    end = 13 + 3 * (2 << (flags & 7))
    start = file.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)) + 9
    own = bytes([file[start] | flags & 0x87]) + file[13:end]
    return file[:10] + bytes(3) + file[end:start] + own + file[start + 1 :]


def bmp(rows, bits, header=40, compression=0, masks=(), down=False, size=(WIDTH, HEIGHT)):
    if not isinstance(rows, bytes):
        rows = b"".join(
            bytes(row) + bytes(-len(bytes(row)) % 4) for row in rows[:: 1 if down else -1]
        )
    width, height = size
    colours = COLOURS[: 1 << bits, ::-1] if bits <= 8 else COLOURS[:0]
    if header == 12:
        head = struct.pack("<I4H", header, width, height, 1, bits)
    else:
        head = struct.pack("<IiiHH", header, width, -height if down else height, 1, bits)
        head += struct.pack(f"<{6 + len(masks)}I", compression, 0, 0, 0, len(colours), 0, *masks)
        colours = np.pad(colours, [(0, 0), (0, 1)])
    head = head.ljust(header, b"\0") + colours.tobytes()
    return b"BM" + struct.pack("<3I", 14 + len(head) + len(rows), 0, 14 + len(head)) + head + rows


def nibbles(indexes):
    return bytes.fromhex("".join(f"{index:x}" for index in indexes) + "0" * (len(indexes) % 2))


def runs(bits):
    """Each row has six pixels spelt out, and then runs."""
    data = b""
    for row in INDEXES[::-1]:
        spelt = bytes(row[:6]) if bits == 8 else nibbles(row[:6]) + b"\0"
        data += b"\0\6" + spelt
        for index, run in itertools.groupby(row[6:].tolist()):
            data += bytes([len(list(run)), index if bits == 8 else index * 16 + 15 - index])
        data += b"\0\0"
    return bmp(data[:-1] + b"\1", bits, compression=1 if bits == 8 else 2)


WORDS = (np.array(OPAQUE)[..., :2] * 7).copy().view("<u2")[..., 0]
BGRA = np.array(CLEAR)[..., [2, 1, 0, 3]].copy()
GIF = file_of(INDEXED, "GIF", interlace=False)
CLEAR_GIF = file_of(INDEXED, "GIF", transparency=3)

FILES = {
    "lossy.webp": file_of(OPAQUE, "WEBP"),
    "lossless.webp": file_of(OPAQUE, "WEBP", lossless=True),
    "lossy-alpha.webp": file_of(CLEAR, "WEBP"),
    "lossless-alpha.webp": file_of(CLEAR, "WEBP", lossless=True),
    "turned.webp": file_of(OPAQUE, "WEBP", exif=turned(6)),
    "animated.webp": animation("WEBP", OPAQUE),
    "inset.webp": animation("WEBP", inset(CLEAR), lossless=True),
    "plain.gif": GIF,
    "interlaced.gif": file_of(INDEXED, "GIF", interlace=True, comment=b"kelp" * 99),
    "grey.gif": file_of(OPAQUE.convert("L"), "GIF"),
    "clear.gif": CLEAR_GIF,
    "animated.gif": animation("GIF", OPAQUE, loop=0),
    "local.gif": with_local_colours(GIF),
    "inset.gif": placed(GIF, (30, 29), (4, 6)),
    "clear-inset.gif": placed(CLEAR_GIF, (30, 29), (4, 6)),
    "overhanging.gif": placed(GIF, (9, 9), (2, 3)),
    **{f"{mode}.bmp": file_of(OPAQUE.convert(mode), "BMP") for mode in ["1", "L", "P", "RGB"]},
    "padded.bmp": file_of(CLEAR, "BMP"),
    "4.bmp": bmp([nibbles(row) for row in INDEXES], 4),
    "core.bmp": bmp([nibbles(row) for row in INDEXES], 4, header=12),
    "down.bmp": bmp(BGRA[..., :3].copy(), 24, down=True),
    "555.bmp": bmp(WORDS, 16),
    "565.bmp": bmp(WORDS, 16, compression=3, masks=[0xF800, 0x7E0, 0x1F]),
    "v4.bmp": bmp(BGRA, 32, 108, 3, [0xFF0000, 0xFF00, 0xFF, 0xFF000000]),
    "v5.bmp": bmp(BGRA, 32, 124, 3, [0xFF000000, 0xFF0000, 0xFF00, 0xFF], down=True),
    "v5-palette.bmp": bmp(INDEXES.copy(), 8, 124),
    "runs-8.bmp": runs(8),
    "runs-4.bmp": runs(4),
}
