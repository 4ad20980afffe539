from tests.support.cloud_logging import cloud, key

__all__ = ["cloud", "key"]
