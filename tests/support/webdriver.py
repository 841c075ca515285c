"""The system's Chromium and Firefox, headless. WebDriver drives both, since Playwright needs a Firefox of its own."""

import base64
import os
import subprocess
import unicodedata
from contextlib import contextmanager
from importlib.resources import files

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.browser import QUIET
from tests.support.required import program, wait_until


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = program("chromium"), True
    for argument in ("--headless", *QUIET, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(argument)
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program("firefox-esr"), True
    options.add_argument("-headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


BROWSERS = {"chromium": _chromium, "firefox": _firefox}


@contextmanager
def running(name):
    with BROWSERS[name]() as driver:
        yield Page(driver)


class Page:
    """One tab. `trouble` gathers what the pages log, which includes whatever their security policy refuses."""

    def __init__(self, driver):
        self.driver, self.trouble = driver, []
        driver.set_script_timeout(200)
        driver.script.add_javascript_error_handler(self.trouble.append)
        driver.script.add_console_message_handler(self.trouble.append)

    def open(self, url, width=1240):
        self.driver.get("about:blank")  # or a link to the same file would only move within it
        self.resize(width)
        self.driver.get(url)
        return self

    def resize(self, width, height=800):
        tab = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=tab, viewport={"width": width, "height": height})

    def value(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def each(self, selector, expression):
        """Of each visible `part` that matches."""
        visible = "[...document.querySelectorAll(arguments[0])].filter(part => part.checkVisibility())"
        return self.value(f"{visible}.map(part => {expression})", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "part.innerText ?? part.textContent")]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector):
        self.value("arguments[0].scrollIntoView({block: 'center'})", part := self.find(selector))
        part.click()

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def until(self, condition):
        return wait_until(condition, "the page has changed")

    @property
    def link(self):
        return self.value("location.hash")

    def printed(self):
        """The text of each sheet."""
        pdf = base64.b64decode(self.driver.print_page())
        done = subprocess.run([program("pdftotext"), "-", "-"], input=pdf, capture_output=True, check=True)
        text = unicodedata.normalize("NFKC", done.stdout.decode())  # Firefox prints ligatures
        return [" ".join(sheet.split()) for sheet in text.split("\f")[:-1]]

    def inaccessible(self):
        """What axe-core objects to."""
        if not self.value("'axe' in window"):
            self.driver.execute_script((files("axe_playwright_python") / "axe.min.js").read_text())
        found = self.value("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
        return [(rule["id"], [node["html"][:120] for node in rule["nodes"][:3]]) for rule in found]
