"""An hour of changes by three agents.

`python -m tests.server.web.sample_history docs/timeline.png` renders it.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from tests.server.web.web_server import launch_chromium, run_web_server
from tests.support import write_files
from txfs import Workspace
from txfs.core.operations import Edit, Replace, Write

CART = '''"""What a customer is about to buy."""

from dataclasses import dataclass, field

from shop.catalog import Product


@dataclass
class Line:
    product: Product
    quantity: int = 1


@dataclass
class Cart:
    lines: list[Line] = field(default_factory=list)

    def add(self, product: Product, quantity: int = 1) -> None:
        self.lines.append(Line(product, quantity))

    def remove(self, product: Product) -> None:
        self.lines = [line for line in self.lines if line.product != product]

    def total(self) -> float:
        return sum(line.product.price * line.quantity for line in self.lines)
'''
CHECKOUT = """from shop import payments


def check_out(cart, card):
    amount = cart.total()
    return payments.charge(card, amount)
"""
COUPONS = """from dataclasses import dataclass


@dataclass(frozen=True)
class Coupon:
    code: str
    percent: int

    def apply(self, cents: int) -> int:
        return cents - cents * self.percent // 100
"""
LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="160" height="160" viewBox="0 0 16 16">\n'
    '<rect width="16" height="16" rx="1" fill="#c2410c"/>\n'
    '<path d="M4 6h8l-1 6H5zM6 6a2 2 0 014 0" fill="none" stroke="#fff"/>\n</svg>\n'
)
FILES = {
    "shop/cart.py": CART,
    "shop/checkout.py": CHECKOUT,
    "shop/catalog.py": "class Product:\n    price: float\n",
    "shop/payments.py": "TIMEOUT = 30\n\n\ndef charge(card, amount):\n    return card.pay(amount, TIMEOUT)\n",
    "shop/legacy/paypage.py": "def render():\n    return '<form>'\n",
    "shop/legacy/prices.csv": "mug,9.5\n",
    "web/theme.css": "body {\n  background: #fff;\n  color: #222;\n}\n",
    "web/logo.svg": LOGO,
    "web/cart.tsx": "export const Cart = () => <table />;\n",
    "README.md": "# Shop\n",
}


async def record_sample_history(workspace):
    now = time.time()
    with mock.patch("time.time", return_value=now - 3600) as clock:
        await _record_changes(workspace, clock)
    claude, codex, gemini = map(workspace.as_session, ("claude-code-1", "codex-2", "gemini-3"))
    await claude.lock_paths(["shop/checkout.py"], reason="Moving it to whole cents")
    transaction = await codex.begin(reason="Add idempotency keys")
    await codex.write_file("shop/keys.py", "KEYS = {}\n", transaction=transaction)
    await codex.append_file("shop/payments.py", "from shop.keys import KEYS\n", transaction=transaction)
    await gemini.status()


async def _record_changes(workspace, clock):
    root = Path(workspace.roots[0])
    claude, codex, gemini = map(workspace.as_session, ("claude-code-1", "codex-2", "gemini-3"))

    async def edit_after(seconds, agent, path, old, new, reason):
        clock.return_value += seconds
        return await agent.edit_file(path, [Replace(old, new)], reason=reason)

    async def append_after(seconds, agent, path, content, reason):
        clock.return_value += seconds
        write = agent.append_file if (root / path).exists() else agent.write_file
        return await write(path, content, reason=reason)

    write_files(root, FILES)
    await claude.checkpoint("start")
    await claude.begin_turn("Add coupon codes to the cart, with tests")
    await append_after(200, claude, "shop/coupons.py", COUPONS, "Add a Coupon type")
    await edit_after(
        60, claude, "shop/cart.py", "=list)\n", "=list)\n    coupon: Coupon | None = None\n", "Hold a coupon"
    )
    await edit_after(
        25,
        claude,
        "shop/cart.py",
        "import Product\n",
        "import Product\nfrom shop.coupons import Coupon\n",
        "",
    )
    await codex.begin_turn("Payments time out under load. Find out why and fix it")
    timeout_change = await edit_after(70, codex, "shop/payments.py", "30", "300", "Wait longer for the card")
    await append_after(
        80, claude, "tests/test_coupons.py", "def test_ten_percent(): ...\n", "Test a percentage"
    )
    await append_after(45, claude, "tests/test_coupons.py", "def test_expired(): ...\n", "Test expiry")
    await append_after(110, codex, "shop/retry.py", "DELAYS = (0.2, 1, 5)\n", "Retry with backoff")
    await gemini.begin_turn("Give the storefront a dark theme")
    await edit_after(90, gemini, "web/theme.css", "#fff", "var(--page)", "Name the page colour")
    await edit_after(30, gemini, "web/theme.css", "#222", "var(--text)", "Name the text colour")
    await append_after(60, codex, "tests/test_retry.py", "def test_gives_up(): ...\n", "Test giving up")
    await append_after(
        100, gemini, "web/dark.css", ":root { --page: #111; --text: #eee }\n", "Add dark colours"
    )
    await edit_after(
        75, gemini, "web/logo.svg", 'rx="1" fill="#c2410c"', 'rx="5" fill="#0f766e"', "Recolour the logo"
    )
    clock.return_value += 150
    await codex.undo(timeout_change.change, reason="A longer timeout only hides it")
    await claude.begin_turn("Remove whatever is left of the old pay page")
    clock.return_value += 240
    await claude.delete_file("shop/legacy", confirm=True, recursive=True, reason="Remove the old pay page")
    await append_after(40, claude, "README.md", "\nPay at /checkout.\n", "Point to the new URL")
    clock.return_value += 110
    write_files(root, {"TODO.md": "Ask about gift cards.\n"})
    await workspace.record()
    clock.return_value += 90
    await claude.checkpoint("tests pass")
    await gemini.begin_turn("The cart table overflows on phones")
    await edit_after(220, gemini, "web/cart.tsx", "<table />", "<ul />", "Use a list")
    await append_after(50, gemini, "web/theme.css", "ul { padding: 0 }\n", "Drop the list's padding")
    await append_after(35, gemini, "web/theme.css", "li { display: grid }\n", "Lay lines out in a grid")
    await codex.begin_turn("Log each failed charge")
    await append_after(120, codex, "shop/log.py", "import logging\n", "Add a logger")
    await append_after(65, codex, "shop/retry.py", "LOG_FAILURES = True\n", "Log before each retry")
    await gemini.begin_turn("Try a bolder look for the buttons")
    bold = await append_after(
        330, gemini, "web/theme.css", "button { font-size: 3rem }\n", "Enlarge the buttons"
    )
    await claude.begin_turn("Totals are a cent off. Keep money in whole cents everywhere")
    await edit_after(150, claude, "shop/catalog.py", "price: float", "cents: int", "Keep prices in cents")
    clock.return_value += 140
    total = Replace(
        "float:\n        return sum(line.product.price * line.quantity for line in self.lines)\n",
        'int:\n        """In cents."""\n'
        "        cents = sum(line.product.cents * line.quantity for line in self.lines)\n"
        "        return self.coupon.apply(cents) if self.coupon else cents\n",
    )
    await claude.apply(
        [
            Edit("shop/cart.py", [total]),
            Edit("shop/checkout.py", [Replace("amount", "cents", replace_all=True)]),
            Write("shop/money.py", 'def show(cents: int) -> str:\n    return f"${cents / 100:,.2f}"\n'),
        ],
        reason="Add up in cents",
    )
    clock.return_value += 130
    await workspace.as_session("timeline").undo(bold.change)
    await codex.begin_turn("Split the payments module by provider")
    clock.return_value += 170
    await codex.move_file("shop/retry.py", "shop/pay/retry.py", reason="Start a package")
    await append_after(90, codex, "shop/pay/cards.py", "PROVIDERS = {}\n", "Give cards their own module")
    await append_after(
        120, claude, "tests/test_cart.py", "def test_total_is_exact(): ...\n", "Test that totals are exact"
    )


async def _save_screenshot(output_path):
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory).resolve()
        os.environ["HOME"] = str(home)
        (home / "shop").mkdir()
        async with (
            launch_chromium(home) as browser,
            Workspace(home / "shop", store=home / ".txfs") as workspace,
        ):
            await record_sample_history(workspace)
            async with run_web_server(workspace) as login_urls:
                page = await browser.new_page(
                    viewport={"width": 1280, "height": 936}, device_scale_factor=1.5
                )
                await page.goto(login_urls[0])
                await page.screenshot(path=output_path)


if __name__ == "__main__":
    asyncio.run(_save_screenshot(sys.argv[1]))
