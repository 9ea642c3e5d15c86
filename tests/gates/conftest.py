from tests.support.ways import fewer_ways  # noqa: F401
