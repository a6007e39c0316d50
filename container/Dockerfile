# Build from the root of the checkout: docker build -f container/Dockerfile -t gpu-fryer .
# It builds unchanged on amd64 and arm64. The CUDA libraries come with torch, and the driver with
# the host, so the base needs nothing but Python 3.11 or later.
ARG BASE=python:3.12-slim
FROM ${BASE}

# Older drivers and V100s need an older CUDA build: see docs/deployment.md.
ARG TORCH=torch
ARG TORCH_INDEX_URL=
# pip reads these itself, for a build with no network.
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS

# NCCL needs these for InfiniBand and RoCE. For a build with no network, pass "".
ARG RDMA_PACKAGES="libibverbs1 ibverbs-providers"
RUN if [ -n "$RDMA_PACKAGES" ] && command -v apt-get && ! dpkg -s $RDMA_PACKAGES >/dev/null 2>&1; then \
        apt-get update && apt-get install --yes --no-install-recommends $RDMA_PACKAGES \
        && rm -r /var/lib/apt/lists; \
    fi

COPY pyproject.toml README.md LICENSE /src/
COPY gpu_fryer /src/gpu_fryer
COPY kernels /src/kernels
# pip compiles what it installs. Slim bases ship the standard library uncompiled, and a read-only
# root could not cache it. enroot drops the image's PATH, hence the link. Most builds of torch
# bring Triton. It holds a compiler, and is removed once it has compiled our kernels.
RUN python3 -m venv /opt/gpu-fryer \
    && /opt/gpu-fryer/bin/pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "$TORCH" \
    && /opt/gpu-fryer/bin/pip install --no-cache-dir "$TORCH" triton /src \
    && /opt/gpu-fryer/bin/python -m gpu_fryer_kernels.triton_kernels.build \
    && /opt/gpu-fryer/bin/pip uninstall --yes triton \
    && python3 -m compileall -q -x '/(tests?|lib2to3)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && ln -s /opt/gpu-fryer/bin/gpu-fryer /usr/local/bin/gpu-fryer \
    && rm -r /src

# GKE mounts the driver there, and does not run ldconfig.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["/usr/local/bin/gpu-fryer"]
CMD ["60"]
