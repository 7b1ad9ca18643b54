# docs/guides/deployment.md describes the image.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN .ci/dist /dist "linux/${TARGETARCH:-$(go env GOARCH)}" \
    && mkdir /release \
    && tar -xzf /dist/*.tar.gz -C /release --strip-components=1

# Not scratch: Testcontainers and the health checks of existing compose files need a shell.
FROM alpine:3.22
RUN apk add --no-cache bash ca-certificates && adduser -D -H -u 1000 -G root ottla
COPY --from=build /release/LICENSE /release/THIRD-PARTY-LICENSES /usr/share/doc/ottla/
RUN --mount=from=build,source=/release,target=/release \
    --mount=source=config/deploy/image,target=/image \
    /image/install /release/ottla / && chown -R 1000:0 /var/lib/kafka /bitnami

USER 1000:0
# Not KAFKA_OTTLA_METRICS_LISTEN, which would show a secured node's metrics to other hosts.
ENV KAFKA_OTTLA_METRICS_DEFAULT_LISTEN=:9644
VOLUME /var/lib/kafka/data
EXPOSE 9092 9644
HEALTHCHECK --interval=5s --timeout=6s --start-period=5m CMD ["/usr/local/lib/ottla/healthcheck"]
CMD ["/usr/local/lib/ottla/run"]
