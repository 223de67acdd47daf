"""`umiak serve` on loopback. The tests of OCR need the PP-OCR models in the folder that UMIAK_OCR_MODELS names."""

import base64
import io
import json
import os
import shutil
import subprocess
import sysconfig
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

TOKEN = "open-sesame"


class Server:
    def __init__(self, process, token):
        self.process, self.token = process, token
        lines = []
        for line in process.stderr:
            lines.append(line)
            if line.startswith("serving on"):
                break
        assert lines and lines[-1].startswith("serving on"), lines
        self.url = lines[-1].split()[-1]

    def call(self, path, body=None, **headers):
        """The status and the reply. A dict is sent as JSON, with its bytes in Base64."""
        if isinstance(body, dict):
            body = json.dumps(body, default=lambda contents: base64.b64encode(contents).decode()).encode()
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(urllib.request.Request(self.url + path, body, headers), timeout=300)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            is_json = reply.headers.get_content_type() == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()


@contextmanager
def serving(*words, token=None):
    environment = {name: value for name, value in os.environ.items() if name != "UMIAK_TOKEN"}
    program = shutil.which("umiak", path=sysconfig.get_path("scripts"))
    with subprocess.Popen(
        [program, "serve", "--port", "0", *map(str, words)],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=environment | ({"UMIAK_TOKEN": token} if token else {}),
    ) as process:
        try:
            yield Server(process, token)
        finally:
            process.terminate()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(serving(*words, **options))


@pytest.fixture(scope="session")
def ocr_flags():
    models = Path(os.environ.get("UMIAK_OCR_MODELS") or pytest.skip("needs UMIAK_OCR_MODELS")).absolute()
    patterns = {"--det": "*det*", "--rec": "*rec*", "--characters": "*.txt"}
    return [word for flag, pattern in patterns.items() for word in (flag, next(models.glob(pattern)))]


@pytest.fixture(scope="session")
def ocr_server(ocr_flags):
    with serving(*ocr_flags, "--max-pages", 3, "--max-pixels", 2_000_000, token=TOKEN) as server:
        yield server


@pytest.fixture(scope="session")
def drawn():
    """Makes a file with a page for each text."""

    def draw(*texts, kind="PNG"):
        pages = [Image.new("RGB", (384, 128), "white") for _ in texts]
        for page, text in zip(pages, texts, strict=True):
            ImageDraw.Draw(page).text((20, 16), text, "black", font_size=30, spacing=24)
        file = io.BytesIO()
        more = {"save_all": True, "append_images": pages[1:]} if pages[1:] else {}
        pages[0].save(file, kind, resolution=144, **more)
        return file.getvalue()

    return draw
