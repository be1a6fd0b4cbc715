# A node with git and a shell. For an agent, start FROM this image and install one.
# From the top of the repository: docker build --file deploy/Dockerfile --tag envlink .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path crates/envlink --root /installed

FROM debian:bookworm-slim
# Debian keeps only the newest version of each package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 envlink
COPY --from=build /installed/bin/envlink /usr/local/bin/envlink

USER 1000:1000
ENV HOME=/home/envlink
WORKDIR /home/envlink
# The node's key and links are in here, and so are the agents' logins.
VOLUME /home/envlink
EXPOSE 7341
HEALTHCHECK CMD ["envlink", "status"]
ENTRYPOINT ["tini", "--", "envlink"]
CMD ["serve"]
