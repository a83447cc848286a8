# Build from the top of the checkout: docker build --file config/docker/Dockerfile --tag eventd .
FROM debian:trixie-slim

# tini reaps the processes that commands and functions leave behind.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3-venv tini \
 && rm -r /var/lib/apt/lists/*

COPY scripts/locks/run.txt /src/
RUN python3 -m venv /opt/eventd \
 && /opt/eventd/bin/pip install --no-cache-dir --no-deps --requirement /src/run.txt

COPY pyproject.toml README.md /src/
COPY config /src/config
COPY eventd /src/eventd
RUN /opt/eventd/bin/pip install --no-cache-dir --no-deps /src \
 && useradd --uid 10001 --user-group --home-dir /var/lib/eventd eventd \
 && install --directory --owner eventd --group eventd /var/lib/eventd /run/eventd

# The directories are the same as under systemd.
ENV PATH=/opt/eventd/bin:$PATH \
    CONFIGURATION_DIRECTORY=/etc/eventd \
    STATE_DIRECTORY=/var/lib/eventd \
    EVENTD_SOCKET=/run/eventd/events.sock
USER eventd
WORKDIR /var/lib/eventd
VOLUME /var/lib/eventd
ENTRYPOINT ["tini", "--", "eventd"]
CMD ["run"]
