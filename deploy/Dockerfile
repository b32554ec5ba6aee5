# From the repository's root: docker build --file deploy/Dockerfile --target cpu --tag hepaflow:cpu .
FROM python:3.13-slim AS base
RUN useradd --uid 10001 --create-home hepaflow \
    && install --directory --owner hepaflow --group hepaflow --mode 700 \
        /var/lib/hepaflow /var/lib/hepaflow/store /home/hepaflow/.cache
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY db /source/db
COPY orchestrator /source/orchestrator
COPY workers /source/workers
ENV HEPAFLOW_WORKSPACE=/var/lib/hepaflow
ENTRYPOINT ["hepaflow"]

# PyPI's torch brings CUDA's libraries, and the NVIDIA Container Toolkit brings the driver.
FROM base AS cuda
RUN pip install --no-cache-dir "/source[gpu]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
RUN pip install --no-cache-dir /source
USER 10001
