# Any image with Python 3.11 or later, its venv module, pip and libstdc++. The chart also needs sh, find and grep.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# true adds Google's SDK for --backend libtpu: 500 MB, under Google's own licence.
ARG WITH_LIBTPU=false
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# With any wheel in wheelhouse/, every package comes from there and no index is asked. Fill it with
# `make wheelhouse` on the image's platform and Python version, adding ARGS='-r requirements/sdk.txt' for libtpu.
# Refill or empty it when the pins change.
COPY wheelhouse/ wheelhouse/
RUN if ls wheelhouse/*.whl >/dev/null 2>&1; then \
        printf '[global]\nno-index = true\nfind-links = /src/wheelhouse\n' >/etc/pip.conf; \
    fi

COPY requirements/ requirements/
# Building a package from source would fetch tools that no hash covers.
RUN python -m venv /opt/build \
    && /opt/build/bin/pip install --quiet --require-hashes --only-binary :all: -r requirements/build.txt \
    && python -m venv --without-pip /opt/tpuguard \
    && /opt/build/bin/pip --python /opt/tpuguard/bin/python install --quiet --no-compile --no-deps \
        --require-hashes --only-binary :all: -r requirements/image.txt
# The SDK is pinned by its version alone.
RUN case "$WITH_LIBTPU" in \
        true) /opt/build/bin/pip --python /opt/tpuguard/bin/python install --quiet --no-compile \
            -c requirements/sdk.txt libtpu ;; \
        false) ;; \
        *) echo "WITH_LIBTPU must be true or false" >&2; exit 1 ;; \
    esac
# We send plain JSON through the Kubernetes client, so its generated API and its asyncio copy are never loaded.
RUN cd /opt/tpuguard/lib/python*/site-packages/kubernetes \
    && rm -r aio client/api client/apis \
    && find client/models -name '*.py' ! -name __init__.py -delete

COPY pyproject.toml README.md LICENSE ./
COPY agent/ agent/
# A dependency that the pins lack fails the check, and is never fetched unpinned. Only the deleted copy needs aiohttp.
RUN /opt/build/bin/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist . \
    && /opt/build/bin/pip --python /opt/tpuguard/bin/python install --quiet --no-deps dist/*.whl \
    && ! /opt/build/bin/pip --python /opt/tpuguard/bin/python check 2>&1 \
        | grep -v -e '^kubernetes .* requires aiohttp' -e '^No broken' \
    && /opt/tpuguard/bin/python -c 'import tpuguard.kube.api'
# A read-only root cannot cache bytecode. Layers round file times, so it must not depend on them.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/tpuguard/lib

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=tpuguard org.opencontainers.image.licenses=Apache-2.0
# The official images ship no bytecode for the standard library.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash \
    -x '/(site-packages|test|tests|lib2to3|idlelib)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/tpuguard /opt/tpuguard
ENV PATH=/opt/tpuguard/bin:$PATH
EXPOSE 10431
ENTRYPOINT ["tpuguard"]
CMD ["run"]
