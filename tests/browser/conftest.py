import pytest

from tests.browser.lab import chromium, jupyterlab


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="package")
def lab(browser):
    with jupyterlab(browser) as started:
        yield started
