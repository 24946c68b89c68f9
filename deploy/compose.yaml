# PostgreSQL and NATS for a team across machines. docs/scaling.md makes the four files that this reads.
name: goalroom

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    ports: ["${ADDRESS:?Set ADDRESS to the IP address that the team reaches}:15432:5432"]
    environment:
      POSTGRES_USER: goalroom
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD_FILE: /run/secrets/password
    secrets: [password, server.crt, server.key]
    volumes: ["data:/var/lib/postgresql/data"]
    shm_size: 256m
    # The server takes only a key that its own user owns.
    entrypoint:
      - sh
      - -ec
      - |
        install -o postgres -m 600 /run/secrets/server.crt /run/secrets/server.key /etc/postgresql/
        exec docker-entrypoint.sh postgres -c max_connections=600 -c ssl=on \
          -c ssl_cert_file=/etc/postgresql/server.crt -c ssl_key_file=/etc/postgresql/server.key

  nats:
    image: nats:2
    restart: unless-stopped
    ports: ["${ADDRESS}:14222:4222"]
    working_dir: /run/secrets
    entrypoint: [/nats-server, --config, nats.conf]
    secrets: [nats.conf, server.crt, server.key]

secrets:
  password: { file: "${HOME}/goalroom-services/password" }
  nats.conf: { file: "${HOME}/goalroom-services/nats.conf" }
  server.crt: { file: "${HOME}/goalroom-services/server.crt" }
  server.key: { file: "${HOME}/goalroom-services/server.key" }

volumes:
  data:
