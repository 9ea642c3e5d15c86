import pytest

from stepgraph import report
from tests.views.browser import browser, page  # noqa: F401


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    """Opens a run's report and gives its pane for the chosen step. Nothing but the file itself may be asked for."""
    path = tmp_path / "run.html"

    def show(run, **options):
        page.goto(report(run, **options).save(path).as_uri())
        return page.get_by_role("region", name="Step")

    yield show
    assert set(page.asked) == {path.as_uri()}
