"""Real browsers for the page's tests.

Playwright drives Chromium. It cannot drive a stock Firefox, so `firefox` speaks WebDriver BiDi
itself. `Tab` is the little that both can do, which is enough to use the page by keyboard.
"""

import contextlib
import itertools
import json
import subprocess
import time

from programs import program
from services import running
from websockets.sync.client import connect

PHONE = {"width": 390, "height": 844}
_WEBDRIVER_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "Escape": "\ue00c",
    "ArrowLeft": "\ue012",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
    "Control": "\ue009",
}


class Tab:
    """A page, through three functions that open an address, press a key and run JavaScript."""

    def __init__(self, goto, press, evaluate):
        self.goto, self.press, self.evaluate = goto, press, evaluate

    def type(self, text):
        for character in text:
            self.press(character)

    def text(self, selector):
        """The visible text of the first element that matches."""
        found = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{found}?.checkVisibility() ? {found}.innerText : ''")

    def wait_for(self, selector, text):
        deadline = time.monotonic() + 60
        while text not in self.text(selector):
            assert time.monotonic() < deadline, self.text("body")
            time.sleep(0.05)

    def overflows(self):
        return self.evaluate("document.documentElement.scrollWidth > innerWidth")


@contextlib.contextmanager
def firefox(profile):
    """A tab of phone size in a new headless Firefox."""
    command = [program("firefox-esr", "firefox"), "--headless", "--profile", profile]
    profile.mkdir()
    # Without name lookups, Firefox cannot call its vendor's services.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    with running(
        [*command, "--remote-debugging-port", 0], stderr=subprocess.PIPE, text=True
    ) as app:
        address = next(line.split()[-1] for line in app.stderr if "BiDi listening" in line)
        with connect(f"{address}/session", proxy=None, open_timeout=60) as line:
            numbers = itertools.count()

            def send(method, **params):
                line.send(json.dumps({"id": next(numbers), "method": method, "params": params}))
                reply = json.loads(line.recv(120))
                assert reply["type"] == "success", reply
                return reply["result"]

            def press(chord):
                keys = [
                    _WEBDRIVER_KEYS.get(k, k) for k in (chord.split("+") if chord[1:] else chord)
                ]
                actions = [{"type": way, "value": k} for way in ("keyDown", "keyUp") for k in keys]
                keyboard = {"type": "key", "id": "keyboard", "actions": actions}
                send("input.performActions", context=tab, actions=[keyboard])

            def evaluate(code):
                target = {"context": tab}
                done = send("script.evaluate", expression=code, target=target, awaitPromise=True)
                return done["result"].get("value")

            def goto(url):
                send("browsingContext.navigate", context=tab, url=url, wait="complete")

            send("session.new", capabilities={})
            tab = send("browsingContext.create", type="tab")["context"]
            send("browsingContext.setViewport", context=tab, viewport=PHONE)
            yield Tab(goto, press, evaluate)
