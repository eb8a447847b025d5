# An image of the static binary alone:
#   cargo xtask dist
#   docker build --file deploy/Dockerfile --tag pilotlight:0.1.0 target/dist

FROM scratch
LABEL org.opencontainers.image.title="pilotlight" \
      org.opencontainers.image.description="An always-on Linux profiler" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
ENV PATH=/usr/bin
# This creates the folder for temporary files.
WORKDIR /tmp
COPY pilotlight /usr/bin/pilotlight
EXPOSE 7411
ENTRYPOINT ["/usr/bin/pilotlight"]
CMD ["agent"]
