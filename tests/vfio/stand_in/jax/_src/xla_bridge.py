_backends = {}


def _clear_backends():
    while _backends:
        _, client = _backends.popitem()
        client.close()
