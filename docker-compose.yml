# The three secrets go in a file .env beside this one; docs/how-to/deploy.md shows how to make it.
name: timbre

x-settings: &settings
  TIMBRE_DATABASE_URL: postgresql://timbre@postgres/timbre
  PGPASSWORD: ${POSTGRES_PASSWORD:?put it in .env; make one with openssl rand -hex 32}
  TIMBRE_ENCRYPTION_KEY: ${TIMBRE_ENCRYPTION_KEY:?put it in .env; make one with openssl rand -hex 32 and keep a copy}
  TIMBRE_CORPUS_DIR: /corpus

# Speech that training jobs can name by path. Dask workers read only this, not uploads.
x-corpus: &corpus ${TIMBRE_CORPUS:-corpus}:/corpus:ro

x-timbre: &timbre
  build:
    context: .
    args:
      EXTRAS: ${TIMBRE_EXTRAS:-postgres}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-configured: &configured
  <<: *timbre
  env_file:
    - path: .env # any other TIMBRE_* setting
      required: false

x-dask: &dask
  <<: *timbre
  build:
    context: .
    args:
      EXTRAS: ${TIMBRE_EXTRAS:-postgres},cluster
  profiles: [dask]
  networks: [cluster]
  healthcheck:
    disable: true

services:
  api:
    <<: *configured
    command: [timbre, serve, --host, 0.0.0.0, --no-jobs, --workers, "${TIMBRE_WORKERS:-2}"]
    environment:
      <<: *settings
      TIMBRE_ADMIN_KEY: ${TIMBRE_ADMIN_KEY:?put it in .env; make one with openssl rand -hex 32}
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, database]
    volumes: ["api:/data", *corpus]
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 70s

  worker:
    <<: *configured
    command: [timbre, worker]
    environment: *settings
    networks: [default, database, cluster]
    volumes: ["worker:/data", *corpus]
    depends_on:
      api: # which sets up the database
        condition: service_healthy
    healthcheck:
      disable: true

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: timbre
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in .env; make one with openssl rand -hex 32}
    networks: [database]
    # Keep this volume's name and leave PGDATA unset: the image then finds an older version's data in the volume and
    # exits instead of creating an empty database. CHANGELOG.md has the upgrade step.
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, timbre]
      interval: 3s
      retries: 20

  proxy:
    image: caddy:2
    profiles: [tls]
    restart: unless-stopped
    command: [caddy, reverse-proxy, --from, "${TIMBRE_DOMAIN:-localhost}", --to, "api:8000"]
    ports: ["80:80", "443:443"]
    volumes: ["proxy:/data"]
    depends_on: [api]

  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: *dask
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --no-dashboard, --local-directory, /data]
    volumes: [*corpus]
    depends_on: [dask-scheduler]
    deploy:
      replicas: ${TIMBRE_DASK_WORKERS:-2}

networks:
  database:
    internal: true
  cluster: # Dask runs any code that it is sent, so nothing outside may reach it
    internal: true

volumes:
  api:
  worker:
  corpus:
  postgres:
  proxy:
