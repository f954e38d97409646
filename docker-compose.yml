# docs/production.md says how to fill in .env, sign in and add a cluster.
name: apportion

x-apportion: &apportion
  build: .
  restart: unless-stopped
  env_file: .env
  environment:
    APPORTION_SECRET_KEY: ${APPORTION_SECRET_KEY:?set it in .env, from `openssl rand -hex 32`}
    APPORTION_DATA_DIR: /tmp/apportion
    DATABASE_URL: postgres://apportion:${POSTGRES_PASSWORD:?set it in .env, from `openssl rand -hex 16`}@postgres/apportion
    REDIS_URL: redis://redis:6379/0
  volumes:
    - ./kubeconfigs:/kubeconfigs:ro
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  web:
    <<: *apportion
    command: [serve, web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 25s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *apportion
    command: [serve, worker]
    deploy: {replicas: 2}

  previews:
    <<: *apportion
    command: [serve, previews]
    volumes: []

  sync:
    <<: *apportion
    command: [serve, sync]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: apportion
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on its socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, apportion]
      interval: 2s
      start_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    # It holds only hints, which are sent again, so it saves nothing.
    command: [redis-server, --save, "", --maxmemory, 64mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

volumes:
  postgres:
