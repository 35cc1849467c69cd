# CPU:  docker build -t flagfall .
# GPU:  docker build -t flagfall:gpu --target gpu .   (run with --gpus all on driver 580 or later; wheels bring CUDA)
FROM python:3.11-slim AS base
# LightGBM needs the system's OpenMP library.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
RUN useradd --create-home --uid 1000 flagfall && install -d -o flagfall /work /keys
COPY pyproject.toml README.md /source/
COPY jobs /source/jobs
COPY lib /source/lib
COPY cluster/dask.yaml /etc/dask/flagfall.yaml
ENV PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/home/flagfall/.cache/numba
WORKDIR /work

FROM base AS gpu
RUN pip install "/source[all,cuda13]"
USER 1000
CMD ["flagfall", "run", "taxi"]

FROM base AS cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch && pip install "/source[all-cpu]"
USER 1000
# Compiles the main kernels, so that a container's first run is as fast as its second.
RUN flagfall run taxi --out /tmp/first && rm -r /tmp/first
CMD ["flagfall", "run", "taxi"]
