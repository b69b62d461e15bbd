# docker build --target cpu -t spkid:cpu .
# docker build --target cuda -t spkid:cuda .

FROM python:3.14-slim-trixie AS base
ENV PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PATH=/home/spkid/venv/bin:$PATH
RUN useradd --create-home --uid 1000 spkid \
    && chmod 755 /home/spkid \
    && install -d -o spkid -g spkid /data /outputs
USER 1000
WORKDIR /home/spkid
RUN python -m venv venv

FROM base AS package
COPY --chown=1000 pyproject.toml README.md LICENSE source/
COPY --chown=1000 conf source/conf
COPY --chown=1000 hydra_plugins source/hydra_plugins
COPY --chown=1000 spkid_torch source/spkid_torch
RUN pip wheel --no-deps --wheel-dir wheel ./source

# The list alone, so that the dependency layers last until it changes.
FROM base AS requirements
COPY pyproject.toml .
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['sweeps'], sep='\n')" > requirements.txt

FROM base AS runtime
# All that a run writes goes to the volume, so that any --user can run it.
ENV SPKID_CACHE=/outputs/.cache \
    NUMBA_CACHE_DIR=/outputs/.cache/numba \
    TRITON_CACHE_DIR=/outputs/.cache/triton \
    MPLCONFIGDIR=/outputs/.cache/matplotlib \
    USER=spkid
COPY --from=requirements /home/spkid/requirements.txt .
VOLUME ["/data", "/outputs"]
EXPOSE 6006
CMD ["spkid-train"]

# PyPI's torch brings its own CUDA libraries. Triton builds its launcher with a C compiler.
FROM runtime AS cuda
USER 0
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
USER 1000
RUN pip install -r requirements.txt
RUN --mount=from=package,source=/home/spkid/wheel,target=/wheel pip install --no-deps /wheel/*.whl
WORKDIR /outputs

# PyPI's torchaudio is a CUDA build, and does not import beside a CPU torch.
FROM runtime AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --index-url "$TORCH_INDEX" "torch>=2.11" "torchaudio>=2.11" \
    && pip install -r requirements.txt
RUN --mount=from=package,source=/home/spkid/wheel,target=/wheel pip install --no-deps /wheel/*.whl
WORKDIR /outputs
