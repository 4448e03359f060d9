FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /image/bin/ ./cmd/... \
    && mkdir -m 0700 /image/data /image/keys /image/signing /image/tmp \
    && chown 65532:65532 /image/data /image/keys /image/signing /image/tmp

FROM scratch
COPY --from=build /image/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENV PATH=/bin CAPSULELOG_DATA=/data CAPSULELOG_LISTEN=:8080
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/bin/logserver"]
