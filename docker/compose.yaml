# Airflow on CeleryExecutor with two workers. docs/reference/deployment.md explains it.
#   python3 docker/make_env.py
#   docker compose -f docker/compose.yaml up --build
name: speech-etl

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  AIRFLOW__API__BASE_URL: ${AIRFLOW_BASE_URL:-http://127.0.0.1:${AIRFLOW_PORT:-8080}}
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run python3 docker/make_env.py}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run python3 docker/make_env.py}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run python3 docker/make_env.py}@redis:6379/0
  AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_CONCURRENCY:-2}
  # Redis would hand out again a task that is still running after a day, as training may be. This is 30 days.
  AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT: "2592000"
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run python3 docker/make_env.py}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  STORAGE_EMULATOR_HOST:  # passed on only if .env sets it

x-airflow: &airflow
  <<: *hardened
  image: speech-etl-airflow:0.1.0
  pull_policy: never  # `setup` builds it
  user: "50000"
  init: true
  environment: *environment
  volumes:
    - ${DAGS_FOLDER:-../dags}:/opt/airflow/dags:ro
    - logs:/opt/airflow/logs  # so that no service needs a log server, and a log outlives its worker
  depends_on:
    setup: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    <<: *hardened
    image: postgres:15.13-bookworm
    user: postgres
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 docker/make_env.py}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 5s
      retries: 24

  redis:
    <<: *hardened
    image: redis:7.2.5-bookworm
    user: redis
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s
      retries: 24

  setup:
    <<: *airflow
    build: {context: .., dockerfile: docker/airflow.Dockerfile}
    pull_policy: build
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        airflow db migrate
        airflow users create --username admin --password "$$ADMIN_PASSWORD" --role Admin \
          --firstname Airflow --lastname Admin --email admin@localhost
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run python3 docker/make_env.py}
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [api-server]
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]

  dag-processor:
    <<: *airflow
    command: [dag-processor]

  scheduler:
    <<: *airflow
    command: [scheduler, --skip-serve-logs]

  triggerer:
    <<: *airflow
    command: [triggerer, --skip-serve-logs]

  worker:
    <<: *airflow
    command: [celery, worker, --skip-serve-logs]
    stop_grace_period: 5m
    deploy:
      replicas: ${WORKERS:-2}

  # For trying things out: it has no authentication, and forgets everything when it stops.
  gcs:
    <<: *hardened
    profiles: [emulator]
    image: fsouza/fake-gcs-server:1.52.2
    user: "65534"
    command: [-scheme, http, -port, "4443", -backend, memory, -external-url, "http://gcs:4443"]
    ports: ["127.0.0.1:4443:4443"]

volumes:
  database:
  logs:
