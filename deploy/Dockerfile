# Build from the repository's root: docker build -f deploy/Dockerfile -t relay .
# Debian's release fixes PostgreSQL's major version, which a data folder depends on.
FROM python:3.13-slim-trixie

RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql redis-server \
    && rm -rf /var/lib/apt/lists/* /var/lib/postgresql/* \
    && useradd --system --create-home --home-dir /data relay

COPY requirements.txt /src/
RUN pip install --no-cache-dir --no-deps -r /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

ENV RELAY_HOST=0.0.0.0 RELAY_DATA_DIR=/data
USER relay
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["relay"]
CMD ["up"]
