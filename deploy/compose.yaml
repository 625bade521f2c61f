# Relay's parts in containers of their own. Put the three values that it asks for in deploy/.env,
# each from `openssl rand -hex 24`, then: docker compose -f deploy/compose.yaml up --build
name: relay

x-relay: &relay
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    RELAY_DATABASE_URL: postgresql://relay:${POSTGRES_PASSWORD:?}@postgres/relay
    RELAY_REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis
    RELAY_SECRET: ${RELAY_SECRET:?}
    RELAY_PUBLIC_URL: ${RELAY_PUBLIC_URL:-}
  volumes: [relay:/data]

x-serving: &serving
  <<: *relay
  restart: unless-stopped
  # Requests in flight are finished first.
  stop_grace_period: 16m
  # Naming the servers makes them stop last.
  depends_on:
    migrate: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  web:
    <<: *serving
    command: [web]
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *serving
    command: [worker]

  migrate:
    <<: *relay
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=400, -c, shared_buffers=256MB, -c, jit=off]
    environment:
      POSTGRES_USER: relay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=relay]
      interval: 2s
      retries: 60

  redis:
    image: redis:7
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: [redis:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 60

volumes:
  relay:
  postgres:
  redis:
