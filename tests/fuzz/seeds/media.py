"""Pictures and sounds."""

from PIL import Image

from support.models import image_files, vision_models
from support.speech import recordings, tiny_whispers


def image():
    picture = vision_models.picture(13, 9)
    turned = Image.Exif()
    turned[0x0112] = 6
    for mode in ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"]:
        source = picture.convert("L") if mode == "I;16" else picture
        yield vision_models.file_of(source.convert(mode), compress_level=0, exif=turned)
    yield vision_models.file_of(picture.convert("P"), transparency=0)
    for mode in ["RGB", "L", "CMYK"]:
        yield vision_models.file_of(picture.convert(mode), "JPEG", exif=turned)
        yield vision_models.file_of(picture.convert(mode), "JPEG", progressive=True)
    yield from image_files.FILES.values()


def audio():
    samples = tiny_whispers.samples_of(0.25) / 32768
    pairs = samples.reshape(-1, 2)[:300]
    for coding in ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "MS_ADPCM"]:
        yield recordings.file_of(pairs, 4000, "WAV", coding)
    yield from (recordings.file_of(pairs, 16000, name) for name in ["WAVEX", "RF64", "FLAC"])
    yield recordings.file_of(samples[:2400], 8000, "WAV", "GSM610")
    yield b"ID3\4\0\0\0\0\0\2ab" + recordings.file_of(samples, 16000, "MP3")
    yield from (recordings.file_of(samples, 8000, "OGG", coding) for coding in ["VORBIS", "OPUS"])
