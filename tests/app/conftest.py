import pytest

from backstay.tools.system.programs import free_port
from tests.support.browser import open_page


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def visit(browser, start, port):
    def opened(path="", **options):
        start("ui", "--port", port)
        return open_page(browser, port, path, **options)

    return opened
