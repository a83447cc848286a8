# Three nodes on one PostgreSQL, with the HTTP API and the console on ports 4010, 4020 and 4030.
# See docs/containers.md.
name: eventd

x-node: &node
  build:
    context: ../..
    dockerfile: config/docker/Dockerfile
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    EVENTD_STORE: postgresql://eventd@postgres/eventd
    EVENTD_TOKEN: ${EVENTD_TOKEN:?set it to a secret, as from openssl rand -hex 32}
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to a secret, as from openssl rand -hex 32}
  volumes:
    - ./eventd.toml:/etc/eventd/eventd.toml:ro
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4011/healthz")
    interval: 10s
  restart: unless-stopped

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: eventd
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image first runs a passing server that listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, eventd]
      interval: 2s
      retries: 30
    restart: unless-stopped

  node1:
    <<: *node
    hostname: node1
    ports: ["127.0.0.1:4010:4010"]

  node2:
    <<: *node
    hostname: node2
    ports: ["127.0.0.1:4020:4010"]

  node3:
    <<: *node
    hostname: node3
    ports: ["127.0.0.1:4030:4010"]

volumes:
  postgres:
