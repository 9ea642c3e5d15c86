from tests.views.browser import browser, page  # noqa: F401
