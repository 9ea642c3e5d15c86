import gc
import os
import tempfile

import pytest

from tests.support.ways import MODES, Way

# Nothing in the tests may reach a real provider or a tracing service.
os.environ.update(
    DASHSCOPE_BASE_URL="http://127.0.0.1:9/api/v1",
    DASHSCOPE_HTTP_BASE_URL="http://127.0.0.1:9/api/v1",
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)
# A served test keeps the secret of its token here, and not in the user's home.
STATE_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = STATE_HOME.name


@pytest.fixture(params=[(mode, kind) for mode in MODES for kind in ("memory", "sqlite")], ids="-".join)
def way(request, tmp_path):
    way = Way(*request.param, tmp_path)
    yield way
    way.close()


def pytest_collection_finish():
    """Keep the garbage collector from walking all the imported modules and collected tests again and again."""
    gc.collect()
    gc.freeze()


def pytest_make_parametrize_id(val):
    """Encryption keys are random, and every process of a parallel run must give a test the same name."""
    if isinstance(val, str) and val.startswith("sgk_"):
        return "key"
    return None
