"""The system's Chromium, headless."""

from tests.support.required import program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
