"""A private JupyterLab on the loopback address, and Chromium to drive it."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.helpers import require_program

TIMEOUT = 60_000  # milliseconds
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


@contextmanager
def chromium():
    program = require_program("chromium")
    expect.set_options(timeout=TIMEOUT / 3)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@contextmanager
def jupyterlab(browser):
    with TemporaryDirectory() as folder:
        root, token = Path(folder), secrets.token_hex()
        environment = _private_environment(root) | {"JUPYTER_TOKEN": token}
        command = [sys.executable, "-m", "jupyterlab", *_OPTIONS]
        with open(root / "log.txt", "wb") as log:
            server = subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log)
        try:
            yield Lab(browser, root, _address(server, root), token)
        finally:
            server.terminate()
            server.wait()


def _private_environment(root):
    for name, values in _SETTINGS.items():
        path = root / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    inherited = {name: value for name, value in os.environ.items() if name != "SPARSENB_DISPLAY"}
    return inherited | {name: str(root / folder) for name, folder in folders.items()}


def _address(server, root):
    """The server picks a free port, and logs it once it listens."""
    deadline = time.monotonic() + TIMEOUT / 1000
    while server.poll() is None and time.monotonic() < deadline:
        log = (root / "log.txt").read_text(errors="replace")
        if found := re.search(r"http://127\.0\.0\.1:[1-9]\d*", log):
            return found[0]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(root / 'log.txt').read_text()}")


class Lab:
    def __init__(self, browser, root, address, token):
        self.browser, self.root, self.address, self.token = browser, root, address, token

    def open(self, name, cells, width=1400, height=1000):
        """`cells` are sources, or whole cells with their outputs."""
        cells = [nbformat.v4.new_code_cell(c) if isinstance(c, str) else c for c in cells]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.root / f"{name}.ipynb")
        return self.reopen(name, width, height)

    def reopen(self, name, width=1400, height=1000):
        """Opens a notebook that is on disk, in a new window."""
        page = self.browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(TIMEOUT)
        page.goto(f"{self.address}/lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
        return Notebook(page)


class Notebook:
    def __init__(self, page):
        self.page = page
        self.wait_until_ready()

    def wait_until_ready(self):
        page = self.page
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"{kernel}?.status == 'idle'")
        page.locator("#jupyterlab-splash").wait_for(state="detached")
        page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }",
            [name, arguments],
        )

    def run_all(self):
        self.command("notebook:run-all-cells")

    def session(self, method):
        """Calls a method of the notebook's session, such as `restartKernel` or `shutdown`."""
        self.page.evaluate(
            "async name => { await jupyterapp.shell.currentWidget.sessionContext[name]() }", method
        )

    def select(self, number):
        self.page.evaluate(
            "n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", number
        )

    def run(self, number):
        self.select(number)
        self.command("notebook:run-cell")

    def evaluate(self, expression):
        """The repr of an expression, once the kernel has dealt with all that came before it."""
        return self.page.evaluate(
            """async expression => {
                const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
                const request = {code: "", silent: true, user_expressions: {expression}};
                const answer = (await kernel.requestExecute(request).done).content.user_expressions;
                return answer.expression.data?.["text/plain"] ?? answer.expression.evalue;
            }""",
            expression,
        )

    def set_theme(self, theme):
        name = f"JupyterLab {theme.title()}"
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)

    def explorer(self, number):
        return Explorer(self.cell(number).locator(".snb-live"))

    def saved_page(self, number):
        return self.cell(number).locator(".snb-saved")


class Explorer:
    def __init__(self, root):
        self.root = root
        self.body = root.locator(".snb-body-area")
        self.status = root.locator(".snb-status")

    def press(self, label):
        self.root.get_by_role("button", name=label, exact=True).click()

    def pick(self, label, option):
        self.root.get_by_label(label, exact=True).select_option(label=option)

    def choose(self, strategy):
        self.press(strategy)
        expect(self.body.locator(f"[data-strategy='{strategy}']")).to_be_visible()

    def open(self, view):
        self.press(view)
        expect(self.body.locator(f"[data-view='{view}']")).to_be_visible()
