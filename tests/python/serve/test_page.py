"""The page at `/`, in Chromium."""

import base64
import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

DROP = """([name, base64]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], name));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def page(ocr_server):
    """On a phone's screen. It must ask nothing of other hosts, and raise no error."""
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    expect.set_options(timeout=120_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        page, urls, errors = browser.new_page(viewport={"width": 360, "height": 740}), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(ocr_server.url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert all(url.startswith((ocr_server.url, "data:")) for url in urls) and not errors


def drop(page, name, contents):
    page.evaluate(DROP, [name, base64.b64encode(contents).decode()])


def sign_in(page, token):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(token)
    page.keyboard.press("Enter")


def test_a_file_is_read_by_keyboard_alone(page, ocr_server, drawn):
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    contents = drawn("Invoice\n2048", "Total", kind="PDF")
    chooser.value.set_files({"name": "bill.pdf", "mimeType": "application/pdf", "buffer": contents})
    sign_in(page, ocr_server.token)

    expect(page.get_by_role("listitem")).to_have_text(["Invoice", "2048", "Total"])
    expect(page.get_by_role("status")).to_contain_text("Read 2 pages of bill.pdf in")
    expect(page.locator("polygon")).to_have_count(3)
    page.get_by_role("listitem").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator("polygon").nth(1)).to_have_class("chosen")


def test_errors_are_words_and_text_stays_text(page, ocr_server, drawn):
    drop(page, "<i>notes</i>.txt", b"plain text")
    sign_in(page, ocr_server.token)
    expect(page.get_by_role("alert")).to_contain_text(
        "Cannot read <i>notes</i>.txt: the file: it is not a JPEG"
    )

    markup = "<b>bold</b>"

    def with_markup(route):
        reply = route.fetch().json()
        reply["result"]["ocrResults"][0]["prunedResult"]["rec_texts"] = [markup]
        route.fulfill(json=reply)

    page.route("**/ocr", with_markup)
    drop(page, "page.png", drawn("bold"))
    expect(page.get_by_role("listitem")).to_have_text([markup])
    assert page.locator("b, i").count() == 0 and not page.locator("#error").inner_text()
