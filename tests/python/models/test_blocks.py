"""The block decoders and encoders against the `gguf` package's."""

import subprocess

import gguf
import numpy as np
import pytest

from support.paths import BUILD

DRIVER = BUILD / "tests" / "convert_blocks"
Kind = gguf.GGMLQuantizationType


@pytest.fixture(scope="module")
def listed():
    """The id, name and use of each GGUF type in baton's list."""
    text = subprocess.run([DRIVER, "list"], capture_output=True, check=True, text=True).stdout
    return [(int(number), name, use) for number, name, use in map(str.split, text.splitlines())]


def convert(direction, kind, data):
    command = [DRIVER, direction, str(kind.value)]
    return subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout


def test_every_type_of_the_package_is_known_by_its_name(listed):
    assert {(kind.value, kind.name) for kind in Kind} <= {row[:2] for row in listed}


def test_random_blocks_decode_to_the_same_floats(listed):
    """test_low_bits.py has the types that the package does not decode."""
    others = {"Q1_0", "Q2_0", "PQ2_0", "PTQ1_0", "F8_E4M3"}
    kinds = [
        Kind(number) for number, name, use in listed if use != "refuses" and name not in others
    ]
    assert len(kinds) >= 26
    for kind in kinds:
        size = gguf.GGML_QUANT_SIZES[kind][1]
        random = np.random.default_rng(kind.value)
        blocks = random.integers(0, 256, (1, 4096 * size), dtype=np.uint8)
        if kind == Kind.NVFP4:  # The package reads the NaN with a sign as 480.
            scales = blocks.reshape(-1, size)[:, :4]
            scales[scales == 0xFF] = 0x7F
        with np.errstate(all="ignore"):
            expected = gguf.dequantize(blocks, kind).ravel()
        actual = np.frombuffer(convert("decode", kind, blocks), np.float32)
        finite = np.isfinite(expected)
        assert finite.mean() > 0.9, kind.name
        np.testing.assert_array_equal(np.isfinite(actual), finite, kind.name)
        np.testing.assert_array_equal(actual[finite], expected[finite], kind.name)


def test_floats_encode_to_the_same_bytes(listed):
    kinds = [Kind(number) for number, _, use in listed if use == "encodes"]
    assert {Kind.Q4_0, Kind.Q8_0} <= set(kinds)
    for kind in kinds:
        size = gguf.GGML_QUANT_SIZES[kind][0]
        random = np.random.default_rng(1)
        values = random.normal(size=(4096, size)) * 10.0 ** random.uniform(-6, 3, (4096, 1))
        values[0] = 0
        values[1:200] = random.integers(-254, 255, (199, size))  # Ties, in size and in rounding.
        values = values.astype(np.float32)
        assert convert("encode", kind, values) == gguf.quantize(values, kind).tobytes(), kind.name
