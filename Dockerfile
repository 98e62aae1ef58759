# The builder needs Go, a shell with mkdir and chmod, and CA certificates. The runtime needs nothing.
ARG BUILDER_IMAGE=golang:1.26
ARG RUNTIME_IMAGE=scratch

FROM ${BUILDER_IMAGE} AS build
ARG VERSION=dev
ARG BUILD_FLAGS=-trimpath
# Go fetches the release that go.mod asks for, if the builder's is older.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY . .
RUN go build ${BUILD_FLAGS} -buildvcs=false -ldflags "-s -w -X main.buildVersion=${VERSION}" -o /out/gitopsctl ./cmd/gitopsctl \
 && mkdir -p /out/root/tmp /out/data/gitopsctl \
 && chmod 1777 /out/root/tmp

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=gitopsctl org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/root/ /
COPY --from=build --chown=65532:65532 /out/data/ /var/lib/
COPY --from=build /out/gitopsctl /usr/local/bin/gitopsctl
# The default data folder is then /var/lib/gitopsctl.
ENV HOME=/var/lib/gitopsctl XDG_STATE_HOME=/var/lib PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/gitopsctl"]
