# From the checkout's root:
#   docker build -f docker/Dockerfile -t tensorhold .                            psd and psctl
#   docker build -f docker/Dockerfile -t tensorhold-cuda --target cuda .         the same, for GPUs
#   docker build -f docker/Dockerfile -t tensorhold-trainer --target trainer .   Python, and the load generator
#   docker build -f docker/Dockerfile -t tensorhold-etcd --target etcd .         Debian's etcd
ARG BASE_IMAGE=debian:bookworm-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE} AS toolchain
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
WORKDIR /src
COPY tools/install.sh tools/
RUN source tools/install.sh && need_system build python

FROM toolchain AS sources
COPY CMakeLists.txt pyproject.toml README.md dev ./
COPY tools tools
COPY cmake cmake
COPY include include
COPY core core
COPY tensor tensor
COPY transport transport
COPY rref rref
COPY client client
COPY protocol protocol
COPY storage storage
COPY services services
COPY cli cli
COPY sdk sdk

FROM sources AS build
RUN --mount=type=cache,target=/root/.cache/ccache tools/build_image_tree.sh OFF /opt/tensorhold

# CUDA's runtime is linked statically, and the container toolkit brings the driver.
FROM toolchain AS cuda-toolchain
COPY --from=micromamba /bin/micromamba /opt/micromamba/
RUN source tools/install.sh && PATH=$PATH:/opt/micromamba need_cuda_12
COPY --from=sources /src /src

FROM cuda-toolchain AS build-cuda
RUN --mount=type=cache,target=/root/.cache/ccache tools/build_image_tree.sh ON /opt/tensorhold

# With micromamba off PATH, this builds no second wheel for later Pythons.
FROM cuda-toolchain AS build-wheel
RUN --mount=type=cache,target=/root/.cache/ccache TENSORHOLD_CUDA=ON ./dev wheel

FROM ${BASE_IMAGE} AS unprivileged
RUN groupadd --gid 7420 tensorhold && useradd --uid 7420 --gid 7420 --no-create-home --no-log-init tensorhold

# openssl is for ops/etcd/make-certificates.
FROM unprivileged AS etcd
RUN apt-get -qq update && apt-get -qq install --no-install-recommends etcd-server etcd-client openssl \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/lib/etcd \
    && install -d -o 7420 -g 7420 -m 700 /var/lib/etcd
USER 7420:7420
VOLUME /var/lib/etcd
EXPOSE 2379 2380
ENTRYPOINT ["etcd"]

FROM unprivileged AS trainer
RUN apt-get -qq update && apt-get -qq install --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*
COPY --from=build-wheel /src/dist /tmp/dist
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --quiet --no-cache-dir /tmp/dist/*.whl
COPY sdk/examples/load_generator.py /opt/
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 7420:7420
ENTRYPOINT ["python", "/opt/load_generator.py"]

FROM unprivileged AS owner
COPY --from=build /opt/tensorhold/packages.txt /tmp/
RUN apt-get -qq update && xargs apt-get -qq install --no-install-recommends </tmp/packages.txt \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /tmp/packages.txt \
    && install -d -o 7420 -g 7420 -m 700 /var/lib/tensorhold
COPY docker/healthcheck /opt/tensorhold/bin/
# psd refuses to start at these addresses until it is given keys, or TENSORHOLD_INSECURE=true.
ENV PATH=/opt/tensorhold/bin:$PATH \
    TENSORHOLD_LISTEN=0.0.0.0:7420 \
    TENSORHOLD_METRICS_LISTEN=0.0.0.0:9420 \
    TENSORHOLD_DATA_DIR=/var/lib/tensorhold
USER 7420:7420
VOLUME /var/lib/tensorhold
EXPOSE 7420 9420
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["healthcheck"]
ENTRYPOINT ["psd"]

FROM owner AS cuda
COPY --from=build-cuda /opt/tensorhold /opt/tensorhold
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility TENSORHOLD_DEVICES=cuda:0

FROM owner AS runtime
COPY --from=build /opt/tensorhold /opt/tensorhold
