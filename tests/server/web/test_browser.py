"""The page in real Chromium."""

import struct
import zlib
from urllib.parse import quote, urljoin

import pytest
from playwright.async_api import expect

from tests.server.web import sample_history
from tests.server.web.web_server import launch_chromium, run_web_server
from tests.support import write_files
from txfs.core.operations import Replace

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def browser(tmp_path_factory):
    async with launch_chromium(tmp_path_factory.mktemp("browser")) as chromium:
        yield chromium


@pytest.fixture
async def page(browser, ws):
    """An authenticated page. A script error, a blocked load or a request to another origin fails the test."""
    async with run_web_server(ws) as login_urls:
        origin, violations = login_urls[0].partition("/?")[0], []
        page = await browser.new_page(viewport={"width": 1100, "height": 600})
        page.on("pageerror", violations.append)
        page.on("dialog", violations.append)
        page.on(
            "console",
            lambda message: "Failed to load resource" in message.text or violations.append(message.text),
        )
        page.on(
            "request",
            lambda request: request.url.startswith((origin, "data:")) or violations.append(request.url),
        )
        await page.goto(login_urls[0])
        yield page
        await page.context.close()
    assert violations == []


async def open_page(page, path):
    await page.goto(urljoin(page.url, f".{path}"))


async def test_first_change_appears_live_and_can_be_undone_and_redone(page, ws, root):
    assert "key=" not in page.url
    await expect(page.get_by_text("No changes yet")).to_be_visible()
    await page.wait_for_event("response", lambda response: response.status == 304)
    await page.get_by_text("txfs call write_file").click()  # Selects it, as for copying.
    await ws.write_file("hello.txt", "Hello\n")
    await page.locator(".plot .marker circle").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Wrote hello.txt")
    await page.get_by_role("link", name="Undo change 1").click()
    await expect(page.locator(".code.old")).to_have_text("Hello")
    await page.get_by_role("button", name="Undo").click()
    await expect(page.locator(".plot .marker.undone")).to_have_count(1)
    assert not (root / "hello.txt").exists()
    await page.locator(".notice").get_by_role("link", name="Redo").click()
    await page.get_by_role("button", name="Redo").click()
    await expect(page.locator(".row")).to_have_count(3)
    assert (root / "hello.txt").read_text() == "Hello\n"


async def test_live_update_preserves_scroll_focus_and_input(page, ws):
    for number in range(25):
        await ws.append_file("log.txt", "x\n", reason=f"step {number}")
    await expect(page.locator(".row")).to_have_count(25)
    await page.get_by_label("Text").fill("half typed")
    focused_link = page.get_by_role("link", name="step 8", exact=True)
    await focused_link.focus()
    bounding_box = await focused_link.bounding_box()
    await ws.as_session("newcomer").write_file("b.txt", "b")
    await expect(page.locator(".row")).to_have_count(26)
    await expect(focused_link).to_be_focused()
    assert (await focused_link.bounding_box())["y"] == pytest.approx(bounding_box["y"], abs=1)
    await expect(page.get_by_label("Text")).to_have_value("half typed")

    await page.route("**/*", lambda route: route.abort())
    await expect(page.locator("#live-status")).to_contain_text("Stopped")


async def test_keyboard_shortcuts_filter_and_undo_change(page, ws, root):
    for name in ("jam", "junk", "jug", "kept"):
        await ws.write_file(name, "x\n", reason=f"Add {name}")
    await expect(page.locator(".row")).to_have_count(4)

    async def press_and_wait_for_load(key):
        async with page.expect_event("load"):
            await page.keyboard.press(key)

    await page.keyboard.press("?")
    await expect(page.get_by_text("Confirm a preview")).to_be_visible()
    await page.keyboard.press("Escape")
    await page.keyboard.type("/ju")
    await press_and_wait_for_load("Enter")
    await expect(page.locator(".row .title")).to_have_text(["Add jug", "Add junk"])
    await page.keyboard.type("ujjkj")  # With no change chosen, u does nothing.
    await press_and_wait_for_load("u")
    await press_and_wait_for_load("v")
    await expect(page.locator(".tabs [aria-current]")).to_have_text("Side by side")
    await page.keyboard.press("y")
    assert (root / "junk").exists()
    await press_and_wait_for_load("Enter")
    assert sorted(path.name for path in root.iterdir()) == ["jam", "jug", "kept"]


async def test_markup_in_user_text_is_escaped(page, ws, root):
    markup = "\"'><img src=x id=planted>{{7+7}}"
    agent = ws.as_session(markup)
    await agent.begin_turn(markup)
    await agent.write_file(markup, f"</td>{markup}\n", reason=markup)
    await agent.edit_file(markup, [Replace("7+7", "8+8")], reason=markup)
    await agent.checkpoint(markup)
    await agent.write_file("b", "b", transaction=await agent.begin(reason=markup))
    await agent.lock_paths([markup + "2"], reason=markup)
    urls = ["/change?id=2", "/undo?change=1", "/undo?turn=1", "/release?path=.", "/"]
    for url in [
        *urls,
        f"/blame?path={quote(markup)}",
        f"/?path={quote(markup)}&text={quote(markup)}",
        f"/?since={quote(markup)}",
    ]:
        await open_page(page, url)
        await expect(page.locator("main")).to_contain_text(markup)
        assert await page.locator("#planted").count() == 0, url


def _make_png(width):
    def make_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = make_chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + make_chunk(b"IDAT", zlib.compress(bytes(width + 1)))
        + make_chunk(b"IEND", b"")
    )


async def test_image_diff_shows_both_versions(page, ws, root):
    write_files(root, {"a.png": _make_png(3), "b.svg": sample_history.LOGO})
    await ws.write_file("a.png", _make_png(5), overwrite=True)
    await ws.edit_file("b.svg", [Replace("</svg>", "<script>alert(1)</script></svg>")])
    for url, widths in {
        "/change?id=1": [3, 5],
        "/undo?change=1": [5, 3],
        "/change?id=2": [160, 160],
    }.items():
        await open_page(page, url)
        assert await page.locator(".images img").evaluate_all("all => all.map(i => i.naturalWidth)") == widths


_MIN_CONTRAST_SCRIPT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const getLuminance = (colors) => {
    for (const color of colors) { canvas.fillStyle = color; canvas.fillRect(0, 0, 1, 1); }
    const pixel = [...canvas.getImageData(0, 0, 1, 1).data];
    const [r, g, b] = pixel.map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const getBackgrounds = (e) =>
    (e ? [...getBackgrounds(e.parentElement), getComputedStyle(e).backgroundColor] : []);
  const hasText = (e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("main :not(svg *)")].filter(hasText).map((e) => {
    const ratio = getLuminance([getComputedStyle(e).color]) / getLuminance(getBackgrounds(e));
    return [Math.max(ratio, 1 / ratio), e.outerHTML];
  }).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.mark.slow
async def test_pages_fit_narrow_viewport_with_contrast_in_both_color_schemes(page, ws):
    await sample_history.record_sample_history(ws)
    await ws.unlock_paths(anyones=True)
    batch = (await ws.history(kind="batch")).changes[0].id
    await ws.write_file("long/" + "name" * 40, "word" * 200, reason="reason" * 40)
    await page.set_viewport_size({"width": 340, "height": 700})
    for url in ["/", f"/change?id={batch}&view=split", "/blame?path=shop/cart.py", "/undo?session=a"]:
        await open_page(page, url)
        assert await page.evaluate("document.documentElement.scrollWidth") == 340, url
        backgrounds = set()
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
            contrast, element = await page.evaluate(_MIN_CONTRAST_SCRIPT)
            assert contrast >= 4.5, (scheme, element)
        assert len(backgrounds) == 2
