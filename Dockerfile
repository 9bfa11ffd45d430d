# An image for indexing jobs and for `serve`.
# For a GPU, build it with --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu130
FROM python:3.14-slim
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HOME=/cache/hub SPLADE_OS_CACHE=/cache/splade-os
COPY constraints.txt /src/
RUN pip install --constraint /src/constraints.txt --index-url "$TORCH_INDEX" torch
COPY LICENSE README.md pyproject.toml setup.cfg /src/
COPY splade_os /src/splade_os
RUN pip install '/src[aws,serve,torch]' && useradd --uid 1000 job && install -d -o job /cache /data

USER 1000
WORKDIR /data
ENTRYPOINT ["splade-os"]
