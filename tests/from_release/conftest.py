from tests.e2e.conftest import _tpu_node, node, start_prometheus  # noqa: F401
