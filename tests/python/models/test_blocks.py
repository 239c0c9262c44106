"""The block decoders and encoders against the `gguf` package's."""

import subprocess

import gguf
import numpy as np
import pytest

from support.paths import BUILD

DRIVER = BUILD / "tests" / "convert_blocks"
TYPES = """F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4
IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S""".split()


def convert(direction, kind, data):
    command = [DRIVER, direction, str(kind.value)]
    return subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("name", TYPES)
def test_random_blocks_decode_to_the_same_floats(name):
    kind = gguf.GGMLQuantizationType[name]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(kind.value).integers(0, 256, (1, 4096 * size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind).ravel()
    actual = np.frombuffer(convert("decode", kind, blocks), np.float32)
    finite = np.isfinite(expected)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(np.isfinite(actual), finite)
    np.testing.assert_array_equal(actual[finite], expected[finite])


@pytest.mark.parametrize("name", ["Q4_0", "Q8_0"])
def test_floats_encode_to_the_same_bytes(name):
    kind = gguf.GGMLQuantizationType[name]
    random = np.random.default_rng(1)
    values = random.normal(size=(4096, 32)) * 10.0 ** random.uniform(-6, 3, (4096, 1))
    values[0] = 0
    values[1:200] = random.integers(-254, 255, (199, 32))  # Ties, in size and in rounding.
    values = values.astype(np.float32)
    assert convert("encode", kind, values) == gguf.quantize(values, kind).tobytes()
