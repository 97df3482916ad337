# Two replicas on one PostgreSQL. This file has never been run. See docs/postgres.md.
# .env must hold the Slack and model settings, TENDRIL_SECRET_KEY and POSTGRES_PASSWORD.
# For webhooks and sign-ins it needs TENDRIL_PUBLIC_URL too, with a name that leads to this host.
services:
  database:
    image: postgres:17
    restart: always
    environment:
      POSTGRES_USER: tendril
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env, using only letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username tendril
      interval: 5s

  tendril:
    build: .
    init: true
    restart: always
    stop_grace_period: 30s
    env_file: .env
    environment:
      PORT: 3000
      TENDRIL_DATA_DIR: /data
      TENDRIL_DATABASE_URL: postgresql://tendril:${POSTGRES_PASSWORD}@database/tendril
    depends_on:
      database:
        condition: service_healthy
    deploy:
      replicas: 2

  # Replicas cannot share a port, so this takes the requests, and gets a certificate for the public address.
  proxy:
    image: caddy:2
    restart: always
    command: caddy reverse-proxy --from ${TENDRIL_PUBLIC_URL:-:80} --to tendril:3000
    ports:
      - "80:80"
      - "443:443"
    volumes:
      - certificates:/data

volumes:
  certificates:
  database:
