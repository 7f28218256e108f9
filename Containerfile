# podman build -t inferd .     (or docker build -f Containerfile -t inferd .)
ARG BASE=debian:13-slim

FROM $BASE AS build
RUN apt-get update && apt-get install -qy --no-install-recommends \
    build-essential ca-certificates cmake libjpeg-dev python3-dev python3-venv
COPY pyproject.toml CMakeLists.txt LICENSE README.md /source/
COPY daemon /source/daemon
COPY native /source/native
RUN python3 -m venv /opt/inferd && /opt/inferd/bin/pip install --no-cache-dir '/source[broker,frigate,http,onnx,video]'

FROM $BASE
RUN apt-get update && apt-get install -qy --no-install-recommends \
    ca-certificates libjpeg62-turbo libseccomp2 libstdc++6 libudev1 libusb-1.0-0 python3 tzdata \
    && rm -r /var/lib/apt/lists/* \
    && useradd --system --uid 990 --create-home --home-dir /var/lib/inferd inferd
COPY --from=build /opt/inferd /opt/inferd
ENV PATH=/opt/inferd/bin:/usr/bin:/bin STATE_DIRECTORY=/var/lib/inferd
USER inferd
VOLUME /var/lib/inferd
ENTRYPOINT ["inferd"]
CMD ["run", "/etc/inferd/inferd.yaml"]
