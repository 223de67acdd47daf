"""Reads a folder or a bucket of images and PDFs on a Ray cluster, and writes a row of JSON for each page.

    python examples/ray_ocr.py s3://scans results --actors 8 --gpus 1 --cpus 12

A file that cannot be read gives a row with its error, and does not end the job.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

import umiak

FILES_IN_A_BATCH = 64


class Reader:
    """An actor, which compiles the models once. It reads a batch's pages side by side."""

    def __init__(self, **options: Any) -> None:
        self.ocr = umiak.Ocr(**options)
        self.threads = ThreadPoolExecutor(32)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        rows = [row for rows in self.threads.map(self.rows_of, batch["path"], batch["bytes"]) for row in rows]
        return {column: [row[column] for row in rows] for column in ("path", "page", "text", "error")}

    def rows_of(self, path: str, contents: bytes) -> list[dict[str, Any]]:
        return [
            {
                "path": path,
                "page": index,
                "text": "\n".join(page.get("rec_texts", [])),
                "error": str(page.get("error", "")),
            }
            for index, page in enumerate(self.ocr.read_all(bytes(contents), keep_going=True))
        ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor")
    for model in ("--det", "--rec", "--characters"):
        parser.add_argument(model, help="as for umiak ocr; a path must exist on every node")
    arguments = parser.parse_args()

    options = {name: getattr(arguments, name) for name in ("det", "rec", "characters")}
    options |= {"backend": "cuda" if arguments.gpus else "cpu", "threads": arguments.cpus}
    pages = ray.data.read_binary_files(arguments.source, include_paths=True).map_batches(
        Reader,
        fn_constructor_kwargs=options,
        batch_size=FILES_IN_A_BATCH,
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
        num_cpus=arguments.cpus,
        num_gpus=arguments.gpus,
    )
    pages.write_json(arguments.destination, force_ascii=False)


if __name__ == "__main__":
    main()
