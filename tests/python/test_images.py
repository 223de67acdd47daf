"""Image files as people save them."""

import io
import struct
import zlib

import numpy as np
import pytest

import umiak

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")


@pytest.fixture
def photo():
    y, x = np.indices((37, 53))
    noise = np.random.default_rng(0).integers(0, 30, (37, 53, 3))
    return Image.fromarray((np.dstack([4 * x, 6 * y, 2 * (x + y)]) + noise).astype(np.uint8))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def gap(ours, image):
    theirs = np.asarray(image.convert("RGB"))[..., ::-1]
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs).max()


@pytest.mark.parametrize(
    ("kind", "mode", "options", "most"),
    [
        ("JPEG", "RGB", {}, 0),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 1}, 0),
        ("JPEG", "RGB", {"subsampling": 0, "restart_marker_blocks": 2}, 0),
        ("JPEG", "L", {}, 0),
        ("JPEG", "CMYK", {}, 2),
        *[("PNG", mode, {}, 0) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("WEBP", "RGB", {}, 0),
        *[("BMP", mode, {}, 0) for mode in ("1", "P", "RGB")],
        *[
            ("TIFF", mode, {"compression": "tiff_lzw"}, 0)
            for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")
        ],
        ("TIFF", "P", {"big_tiff": True}, 0),
        ("TIFF", "1", {"compression": "group4"}, 0),
        ("TIFF", "1", {"compression": "group4", "tiffinfo": {262: 0}}, 0),
        ("TIFF", "1", {"compression": "group4", "tiffinfo": {266: 2}}, 0),
        ("TIFF", "1", {"compression": "group3", "strip_size": 70}, 0),
        ("TIFF", "1", {"compression": "group3", "tiffinfo": {266: 2, 292: 5}}, 0),
        ("TIFF", "1", {"compression": "tiff_ccitt"}, 0),
        ("TIFF", "RGB", {"compression": "packbits"}, 0),
        ("TIFF", "RGB", {"compression": "tiff_adobe_deflate"}, 0),
        ("TIFF", "RGB", {"compression": "jpeg"}, 3),
        ("TIFF", "YCbCr", {"compression": "jpeg"}, 3),
    ],
    ids=str,
)
def test_the_pixels_are_those_that_pillow_decodes(photo, kind, mode, options, most):
    file = saved(photo.convert(mode), kind, **options)
    assert gap(umiak.read_image(file), Image.open(io.BytesIO(file))) <= most


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_keep_their_upper_half(kind):
    levels = np.arange(0, 65536, 257 * 5 - 3, dtype=np.uint16).reshape(4, 13)
    assert (umiak.read_image(saved(Image.fromarray(levels), kind)) == (levels >> 8)[..., None]).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_exif_orientation_is_applied(photo, kind):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        file = saved(photo, kind, exif=exif, lossless=True)
        assert gap(umiak.read_image(file), ImageOps.exif_transpose(Image.open(io.BytesIO(file)))) == 0


@pytest.mark.parametrize(("inks", "background"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_what_is_transparent_contrasts_with_the_ink(inks, background):
    pixels = np.full((8, 20, 4), (inks[0],) * 3 + (0,), np.uint8)
    for index, ink in enumerate(inks):
        pixels[2:6, 3 + 8 * index : 7 + 8 * index] = (ink, ink, ink, 255)
    for source in (Image.fromarray(pixels), saved(Image.fromarray(pixels), "WEBP", lossless=True)):
        read = umiak.read_image(source)
        assert (read[0, 0, 0], read[3, 4, 0]) == (background, inks[0])


@pytest.mark.parametrize("kind", ["TIFF", "PDF"])
def test_each_page_has_its_own_size_and_pixels(kind):
    first, second = Image.new("RGB", (30, 20), "red"), Image.new("RGB", (16, 40), "blue")
    file = saved(first, kind, save_all=True, append_images=[second], resolution=144)
    assert gap(umiak.read_image(file, 0), first) <= 2
    assert gap(umiak.read_image(file, 1), second) <= 2
    with pytest.raises(umiak.InputError, match="no page with the index 2"):
        umiak.read_image(file, 2)


def test_a_huge_image_is_refused_by_its_header(photo):
    file = bytearray(saved(photo, "PNG"))
    file[16:24] = struct.pack(">II", 60_000, 60_000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(umiak.InputError, match="60000 x 60000 pixels, and the limit is 100000000"):
        umiak.read_image(file)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "PDF"])
def test_a_damaged_file_is_decoded_or_refused(photo, kind):
    file, rng = saved(photo, kind), np.random.default_rng(0)
    with pytest.raises(umiak.InputError):
        umiak.read_image(file[: len(file) // 2])
    for _ in range(40):
        damaged = bytearray(file)
        damaged[rng.integers(min(len(file), 300))] ^= 1 << rng.integers(8)
        try:
            assert umiak.read_image(damaged).ndim == 3
        except umiak.InputError:
            pass
