"""Real browsers for the page's tests.

Playwright drives Chromium. It cannot drive a stock Firefox, so `firefox` speaks WebDriver BiDi
itself. `Tab` is the little that both can do, which is enough to use the page by keyboard, by
pointer and through an input method.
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


# Firefox's own interface for input methods, which only its privileged window can reach.
_FIREFOX_INPUT_METHOD = """
    globalThis.method ??= Cc["@mozilla.org/text-input-processor;1"]
        .createInstance(Ci.nsITextInputProcessor);
    method.beginInputTransactionForTests(window);
    var key = new KeyboardEvent("", {key: %(key)s});
    if (%(is_last)s) method.commitCompositionWith(%(text)s, key);
    else {
        method.setPendingCompositionString(%(text)s);
        method.appendClauseToPendingComposition(%(text)s.length, method.ATTR_RAW_CLAUSE);
        method.flushPendingComposition(key);
    }
    true
"""


class Tab:
    """A page, through five functions.

    They open an address, press a key, run JavaScript, click a point several times, and give a key
    to an input method, which then shows a text or, if that is the last, commits it.
    """

    def __init__(self, goto, press, evaluate, click_at, compose):
        self.goto, self.press, self.evaluate = goto, press, evaluate
        self._click_at, self.compose = click_at, compose

    @classmethod
    def of(cls, page):
        """A Playwright page."""
        devtools = page.context.new_cdp_session(page)

        def click_at(x, y, pauses):
            page.mouse.click(x, y)
            for pause in pauses:
                time.sleep(pause)
                page.mouse.click(x, y)

        def compose(key, text, is_last=False):
            event = {"key": key, "code": key, "windowsVirtualKeyCode": 229}
            devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", **event})
            if is_last:
                devtools.send("Input.insertText", {"text": text})
            else:
                caret = {"selectionStart": len(text), "selectionEnd": len(text)}
                devtools.send("Input.imeSetComposition", {"text": text, **caret})

        return cls(page.goto, page.keyboard.press, page.evaluate, click_at, compose)

    def settle(self):
        """Wait, as a reader would, until the page accepts the next choice."""
        self._wait(lambda: self.evaluate("!main.ariaBusy && !main.ariaDisabled"))

    def click(self, selector, text="", again_after=()):
        """Click the first match that has this text, and the same spot again after each pause."""
        self.settle()
        point = self.evaluate(f"""{{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const found = all.find((each) => each.innerText.includes({json.dumps(text)}));
            found.scrollIntoView({{ block: "nearest" }});
            const box = found.getBoundingClientRect();
            JSON.stringify([box.x + box.width / 2, box.y + box.height / 2].map(Math.round))
        }}""")
        self._click_at(*json.loads(point), again_after)

    def type(self, text):
        for character in text:
            self.press(character)

    def text(self, selector):
        """The visible text of the first element that matches."""
        found = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{found}?.checkVisibility() ? {found}.innerText : ''")

    def _wait(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text("body")
            time.sleep(0.03)

    def wait_for(self, selector, text):
        self._wait(lambda: text in self.text(selector))

    def overflows(self):
        return self.evaluate("document.documentElement.scrollWidth > innerWidth")


@contextlib.contextmanager
def firefox(profile):
    """A tab of phone size in a new headless Firefox."""
    command = [program("firefox-esr", "firefox"), "--headless", "--profile", profile]
    command.append("--remote-allow-system-access")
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

            def evaluate(code, context=None):
                target = {"context": context or tab}
                done = send("script.evaluate", expression=code, target=target, awaitPromise=True)
                assert done["type"] == "success", done
                return done["result"].get("value")

            def click_at(x, y, pauses):
                click = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
                actions = [{"type": "pointerMove", "x": x, "y": y}, *click]
                for pause in pauses:
                    actions += [{"type": "pause", "duration": int(pause * 1000)}, *click]
                mouse = {"type": "pointer", "id": "mouse", "actions": actions}
                send("input.performActions", context=tab, actions=[mouse])

            def compose(key, text, is_last=False):
                (window,) = send("browsingContext.getTree", **{"moz:scope": "chrome"})["contexts"]
                values = {"key": key, "text": text, "is_last": is_last}
                script = _FIREFOX_INPUT_METHOD % {n: json.dumps(v) for n, v in values.items()}
                evaluate(script, window["context"])

            def goto(url):
                send("browsingContext.navigate", context=tab, url=url, wait="complete")

            send("session.new", capabilities={})
            tab = send("browsingContext.create", type="tab")["context"]
            send("browsingContext.setViewport", context=tab, viewport=PHONE)
            yield Tab(goto, press, evaluate, click_at, compose)
