# Two nodes on a network of their own. README.md beside this pairs them.
name: envlink

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  # Longer than a node takes to end its runs.
  stop_grace_period: 20s

services:
  laptop:
    <<: *node
    hostname: laptop
    volumes:
      - laptop:/home/envlink
  box:
    <<: *node
    hostname: box
    volumes:
      - box:/home/envlink

volumes:
  laptop:
  box:
