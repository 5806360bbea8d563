"""Headless Chromium, with the width of a phone."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

PHONE = {"width": 360, "height": 740}


@contextmanager
def opened(path):
    """Yield the page. It must have asked for nothing but itself, and logged no error."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        page, asked, errors = browser.new_page(viewport=PHONE, offline=True), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address := Path(path).absolute().as_uri())
        yield page
        assert asked == [address] and not errors
