"""Draws scanned-looking pages with known text, for timing and checking an OCR pipeline.

    python pages.py FOLDER [COUNT] [SEED]

Needs Pillow and the DejaVu fonts. Each page is NAME.jpg, of its own size and tilt, with about
40 lines in one or two columns. NAME.txt holds its lines.
"""

import random
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont

FONTS = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSans-Bold.ttf", "DejaVuSansMono.ttf")
WORDS = """account address amount approved balance branch budget carrier charge client code company
contract copy credit customer date delivery department deposit description discount district due
estimate freight goods invoice item ledger manager market material method month notice number office
order package payment period price product project quantity quarter receipt reference region report
request review sample schedule service shipping signature statement subject supplier tax terms total
transfer unit value warehouse weight the of and for with from per""".split()


def token(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.08:
        return f"{rng.randint(1, 9999)}.{rng.randint(0, 99):02}"
    if kind < 0.12:
        return f"20{rng.randint(10, 29)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    word = rng.choice(WORDS)
    return word.capitalize() if kind < 0.3 else word


def line(rng: random.Random, font: ImageFont.FreeTypeFont, room: float) -> str:
    words = [token(rng)]
    while font.getlength(" ".join(longer := [*words, token(rng)])) < room:
        words = longer
    return " ".join(words)


def page(rng: random.Random) -> tuple[Image.Image, list[str]]:
    width, height = rng.randint(720, 1000), rng.randint(960, 1300)
    image = Image.new("RGB", (width, height), paper := tuple(rng.randint(235, 255) for _ in "rgb"))
    pen, lines, columns = ImageDraw.Draw(image), [], rng.choice((1, 2, 2))
    room = (width - 100) / columns
    for column in range(columns):
        top = 50
        while top < height - 80:
            font = ImageFont.truetype(rng.choice(FONTS), size := rng.randint(15, 24))
            lines.append(line(rng, font, (room - 50) * rng.uniform(0.25, 1)))
            pen.text((50 + column * room, top), lines[-1], (rng.randint(0, 60),) * 3, font)
            top += int(size * rng.uniform(1.7, 2.8))
    tilted = image.rotate(rng.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor=paper)
    return tilted.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.6))), lines


def save(folder: Path, index: int, seed: str) -> None:
    image, lines = page(random.Random(f"{seed}:{index}"))
    image.save(folder / f"page_{index:04}.jpg", quality=85)
    (folder / f"page_{index:04}.txt").write_text("\n".join(lines) + "\n")


def main(folder: str, count: str = "50", seed: str = "0") -> None:
    """Pages that are already there are kept."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    missing = [index for index in range(int(count)) if not Path(folder, f"page_{index:04}.txt").exists()]
    with ProcessPoolExecutor() as pool:
        list(pool.map(save, [Path(folder)] * len(missing), missing, [seed] * len(missing)))


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
