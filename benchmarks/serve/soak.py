"""Sends the server twice the pages that it can read, with damaged and oversized files and leaving clients mixed in.

    benchmarks/serve/soak.py [--seconds 600] [FLAG...]

Further flags go to `umiak serve`. Exits with 1 unless every request gets the answer that a lone client gets or the
error that it deserves, memory stays flat, and SIGTERM ends the server cleanly. Needs Linux and Pillow.
"""

import argparse
import io
import json
import random
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from harness import connect, ocr_request, post, serving
from PIL import Image, ImageDraw

MAX_BODY_MIB, MAX_PIXELS, MAX_PAGES = 1, 1_000_000, 4
BAD_SHARE, LEAVING_SHARE = 0.5, 0.1
"""For each good page."""
MOST_GROWTH = 1.1
"""Of the median resident memory, from the second quarter of the run to the last."""


class Case(NamedTuple):
    name: str
    body: bytes
    status: int
    result: Any = None


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def draw_page(rng: random.Random) -> Image.Image:
    lines = rng.randint(1, 3)
    page = Image.new("RGB", (rng.randint(160, 320), 30 + 40 * lines), "white")
    for line in range(lines):
        ImageDraw.Draw(page).text((12, 14 + 40 * line), f"Item {rng.randrange(10**5)}", "black", font_size=24)
    return page


def bad_cases(rng: random.Random) -> list[Case]:
    page = draw_page(rng)
    png, pdf = saved(page, "PNG"), saved(page, "PDF", save_all=True, append_images=[page] * MAX_PAGES)
    return [
        Case("noise", ocr_request(rng.randbytes(5000)), 422),
        Case("half a PNG", ocr_request(png[: len(png) // 2]), 422),
        Case("half a request", ocr_request(png)[:-100], 422),
        Case("too many pixels", ocr_request(saved(Image.new("1", (9000, 9000)), "PNG")), 422),
        Case("too many pages", ocr_request(pdf), 422),
        Case("too many bytes", ocr_request(bytes(MAX_BODY_MIB << 20)), 413),
    ]


def result_of(port: int, body: bytes) -> Any:
    with closing(connect(port)) as connection:
        return json.loads(post(connection, body)[1])["result"]


def judge(port: int, case: Case) -> str:
    """The status, or what is wrong."""
    try:
        with closing(connect(port)) as connection:
            reply, text = post(connection, case.body)
        answer = json.loads(text)
    except (OSError, ValueError) as error:
        return f"WRONG: {case.name}: {error!r}"
    if reply.status == 200:
        is_right = case.status == 200 and answer["result"] == case.result
    else:
        is_due = reply.status == case.status or (reply.status == 503 and reply.getheader("Retry-After"))
        is_right = is_due and answer["errorCode"] == reply.status and answer["errorMsg"]
    return str(reply.status) if is_right else f"WRONG: {case.name}: {reply.status} {text[:100]!r}"


def leave(port: int, case: Case) -> str:
    with closing(connect(port)) as connection:
        connection.request("POST", "/ocr", case.body)
        time.sleep(0.05)
    return "left"


def resident_mib(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmRSS"))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--umiak", default="target/release/umiak")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--max-queue", type=int, default=16)
    options, flags = parser.parse_known_args()
    limits = {"body": MAX_BODY_MIB, "pixels": MAX_PIXELS, "pages": MAX_PAGES, "queue": options.max_queue}
    flags += [f"--max-{name}={limit}" for name, limit in limits.items()]
    rng = random.Random(0)
    bodies = [ocr_request(saved(draw_page(rng), kind)) for kind in ("PNG", "JPEG", "PDF") * 8]

    with (
        serving([options.umiak, "serve", "--quiet", *flags]) as (server, port),
        ThreadPoolExecutor(512) as pool,
    ):
        good, bad = [Case("a page", body, 200, result_of(port, body)) for body in bodies], bad_cases(rng)
        if not all(case.result["ocrResults"][0]["prunedResult"]["rec_texts"] for case in good):
            raise SystemExit("a page gave no text")
        with ThreadPoolExecutor(options.max_queue) as clients:
            start = time.monotonic()
            capacity = len(list(clients.map(lambda body: result_of(port, body), 2 * bodies))) / (
                time.monotonic() - start
            )

        pending, memory, start = [], [], time.monotonic()
        for number in range(int(2 * capacity * options.seconds)):
            time.sleep(max(0, start + number / (2 * capacity) - time.monotonic()))
            pending.append(pool.submit(judge, port, rng.choice(good)))
            if rng.random() < BAD_SHARE:
                pending.append(pool.submit(judge, port, rng.choice(bad)))
            if rng.random() < LEAVING_SHARE:
                pending.append(pool.submit(leave, port, rng.choice(good)))
            memory.append(resident_mib(server.pid))
        outcomes = Counter(outcome.result() for outcome in pending)

    length = len(memory) // 4
    quarters = [statistics.median(memory[first : first + length]) for first in range(0, 4 * length, length)]
    print(f"capacity {capacity:.1f} pages/s; {len(pending)} requests in {options.seconds:.0f} s")
    for outcome, count in outcomes.most_common(20):
        print(f"{count:8} {outcome}")
    print("resident MiB in each quarter:", *(f"{quarter:.0f}" for quarter in quarters))
    print("exit status after SIGTERM:", server.returncode)
    is_wrong = any(outcome.startswith("WRONG") for outcome in outcomes) or not (
        outcomes["200"] and outcomes["503"]
    )
    return int(is_wrong or quarters[3] > MOST_GROWTH * quarters[1] or server.returncode != 0)


if __name__ == "__main__":
    sys.exit(main())
