# One server. docs/cluster.md says how to write the .env file that it needs.
x-hepaflow: &hepaflow
  image: hepaflow:cpu
  build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
  init: true
  restart: unless-stopped
  environment: &settings
    HEPAFLOW_DATABASE_URL: postgresql://hepaflow:${POSTGRES_PASSWORD:?Set it in .env}@postgres:5432/hepaflow
    HEPAFLOW_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@redis:6379/0
    TZ: ${TZ:-UTC}
  volumes:
    - workspace:/var/lib/hepaflow
    - cache:/home/hepaflow/.cache
    - {type: bind, source: "${ARCHIVE:?Set it in .env}", target: /archive, read_only: true}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, hepaflow, doctor, alive]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: hepaflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    shm_size: 1g
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432"]
      interval: 5s

  # It keeps nothing, since the database restores its queues. The password stays off its command line.
  redis:
    image: redis:8
    restart: unless-stopped
    init: true
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        port 6379
        save ""
        requirepass $$REDISCLI_AUTH
        END
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  scheduler:
    <<: *hepaflow
    command: [scheduler]

  # Each has WORKER_SLOTS slots, and `--scale worker-cpu=N` gives N of them.
  worker-cpu:
    <<: *hepaflow
    command: [worker, cpu, --slots, "${WORKER_SLOTS:-2}"]
    stop_grace_period: 5m

  worker-gpu:
    <<: *hepaflow
    profiles: [gpu]
    image: hepaflow:cuda
    build: {context: .., dockerfile: deploy/Dockerfile, target: cuda}
    command: [worker, gpu]
    stop_grace_period: 5m
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, capabilities: [gpu]}]

  # It listens on all of its container's addresses, and the host passes on only its own loopback.
  flower:
    <<: *hepaflow
    command: [flower, --host, 0.0.0.0, --port, "5555"]
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]
      interval: 30s

  # With WEB_TARGET=cuda its image has torch, which the CNN's activation maps need. It needs no GPU.
  web:
    <<: *hepaflow
    image: hepaflow:${WEB_TARGET:-cpu}
    build: {context: .., dockerfile: deploy/Dockerfile, target: "${WEB_TARGET:-cpu}"}
    command: [web, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/login')"]
      interval: 30s

volumes:
  database:
  workspace:
  cache:
