"""Drive the system's Firefox over WebDriver BiDi. Playwright supports only its own build."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.harness.processes import require_program, wait_until

ENTER_KEY = "\ue007"


@contextmanager
def launch_firefox(profile_directory):
    program = require_program("Firefox", shutil.which("firefox-esr") or shutil.which("firefox"))
    command = [
        program,
        "--headless",
        "--profile",
        profile_directory,
        "--remote-debugging-port",
        "0",
    ]
    discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **discard_output) as process:
        try:
            server_info_path = profile_directory / "WebDriverBiDiServer.json"
            server_info = json.loads(
                wait_until(lambda: server_info_path.exists() and server_info_path.read_text(), 60)
            )
            with connect(f"ws://127.0.0.1:{server_info['ws_port']}/session", proxy=None) as socket:
                yield FirefoxTab(socket)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class FirefoxTab:
    """A tab that receives real input events. A selector targets its first visible match."""

    def __init__(self, socket):
        self._socket = socket
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def go_back(self):
        self._send_command("browsingContext.traverseHistory", context=self._context, delta=-1)

    def evaluate(self, expression):
        return self._evaluate_script(expression).get("value")

    def expect_text(self, text):
        wait_until(lambda: text in self.evaluate("document.body?.innerText ?? ''"))

    def click(self, selector, click_count=1):
        find_script = f"""(() => {{
            const elements = [...document.querySelectorAll({json.dumps(selector)})];
            const match = elements.find((node) => node.offsetParent && !node.matches(":disabled"));
            match?.scrollIntoView({{block: "center"}});
            return match;
        }})()"""
        element = {
            "sharedId": wait_until(lambda: self._evaluate_script(find_script).get("sharedId"))
        }
        origin = {"type": "element", "element": element}
        click_actions = [
            {"type": action_type, "button": 0} for action_type in ("pointerDown", "pointerUp")
        ]
        self._perform_actions(
            "pointer",
            [
                {"type": "pointerMove", "x": 0, "y": 0, "origin": origin},
                *click_actions * click_count,
            ],
        )
        # Reset the input state, or the next click would continue this click sequence.
        self._send_command("input.releaseActions", context=self._context)

    def set_input_file(self, selector, path):
        node = self._evaluate_script(f"document.querySelector({json.dumps(selector)})")
        element = {"sharedId": node["sharedId"]}
        self._send_command(
            "input.setFiles", context=self._context, element=element, files=[str(path)]
        )

    def send_keys(self, keys):
        key_actions = [
            {"type": action_type, "value": key}
            for key in keys
            for action_type in ("keyDown", "keyUp")
        ]
        self._perform_actions("key", key_actions)

    def _perform_actions(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self._send_command("input.performActions", context=self._context, actions=sources)

    def _evaluate_script(self, expression):
        target = {"context": self._context}
        response = self._send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert response["type"] == "success", response
        return response["result"]

    def _send_command(self, method, **params):
        """Send a BiDi command and return its result.

        No events are subscribed to, so the next message is the response.
        """
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        response = json.loads(self._socket.recv(timeout=60))
        assert response["type"] == "success", response
        return response["result"]
