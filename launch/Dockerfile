# Build from the repository's root: docker build --file launch/Dockerfile --tag IMAGE .
FROM python:3.14-slim
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY cdnet /src/cdnet
COPY configs /src/configs
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[cuda,gcs,k8s]"
# GKE mounts the NVIDIA driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# The exec form runs no shell, so SIGTERM reaches cdnet.
ENTRYPOINT ["cdnet"]
