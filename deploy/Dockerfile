# An image of the static binary alone:
#   cargo xtask dist
#   docker build --file deploy/Dockerfile --tag pilotlight:0.1.0 target/dist
# For arm64, add --platform linux/arm64 --build-arg BINARY=pilotlight-arm64.

FROM scratch
LABEL org.opencontainers.image.title="pilotlight" \
      org.opencontainers.image.description="An always-on Linux profiler" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
ENV PATH=/usr/bin
# This creates the folder for temporary files.
WORKDIR /tmp
ARG BINARY=pilotlight
COPY $BINARY /usr/bin/pilotlight
EXPOSE 7411
ENTRYPOINT ["/usr/bin/pilotlight"]
CMD ["agent"]
