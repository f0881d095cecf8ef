# The image that `make image` builds, by the same script.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && hack/image.sh --rootfs /rootfs belay

FROM scratch
COPY --from=build /rootfs/ /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin
ENTRYPOINT ["/usr/local/bin/belay"]
