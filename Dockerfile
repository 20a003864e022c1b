# One image for every role. torch's wheel brings CUDA's libraries, so a GPU node needs only its driver.
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv && python -m venv /opt/pairsift
WORKDIR /source
COPY constraints.txt pyproject.toml ./
RUN uv pip install --no-cache --compile-bytecode --python /opt/pairsift --constraint constraints.txt --requirement pyproject.toml
COPY . .
RUN uv pip install --no-cache --compile-bytecode --python /opt/pairsift --no-deps .

FROM python:3.11-slim
# Process 1 ignores SIGTERM until it sets a handler, which a worker does only once its model has loaded.
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /cache pairsift \
    && install --directory --owner pairsift --group pairsift /cache /state
COPY --from=build /opt/pairsift /opt/pairsift
# There is no C compiler for torch's own Triton kernels. GKE mounts the GPU's driver under /usr/local/nvidia.
ENV TORCH_DISABLE_NATIVE_JIT=1 LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV PATH=/opt/pairsift/bin:$PATH HOME=/cache NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1 \
    PAIRSIFT_METRICS_HOST=0.0.0.0 PAIRSIFT_METRICS_PORT=9464 PAIRSIFT_STATE_DIR=/state
USER 10001:10001
WORKDIR /tmp
EXPOSE 9464
ENTRYPOINT ["tini", "--", "pairsift"]
CMD ["--help"]
