# The image that supplies cudatrace to pods: see `cudatrace kube` in docs/containers.md. Run `make` first.
ARG BASE=docker.io/library/debian:stable-slim
FROM ${BASE}
COPY build/cudatrace /usr/local/bin/
COPY build/libcudatrace.so /usr/local/lib/
COPY LICENSE NOTICES.md /usr/local/share/doc/cudatrace/
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65534
ENTRYPOINT ["cudatrace"]
