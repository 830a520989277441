# NOMAD_ADDR=http://127.0.0.1:4646 docker compose up --build
#
# Both use the host's network, where NOMAD_ADDR means what it means in your shell, and listen on loopback alone.
services:
  redis:
    image: redis:7-alpine
    # Nothing is kept on disk: allocwatch builds it all again from Nomad.
    command:
      [redis-server, --bind, 127.0.0.1, --port, "${REDIS_PORT:-6379}", --requirepass, "${REDIS_PASSWORD:-}", --save, ""]
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    healthcheck:
      test: redis-cli -p ${REDIS_PORT:-6379} ping | grep -q PONG
      interval: 5s
    <<: &confined
      network_mode: host
      restart: unless-stopped
      read_only: true
      cap_drop: [ALL]
      security_opt: ["no-new-privileges:true"]

  allocwatch:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    depends_on: [redis]
    environment:
      NOMAD_ADDR: ${NOMAD_ADDR:?set it to your Nomad's address, such as http://127.0.0.1:4646}
      REDIS_URL: redis://:${REDIS_PASSWORD:-}@127.0.0.1:${REDIS_PORT:-6379}
      ALLOCWATCH_LISTEN: ${ALLOCWATCH_LISTEN:-127.0.0.1:4656}
      # These are passed on when they are set.
      NOMAD_TOKEN:
      NOMAD_REGION:
      CONSUL_HTTP_ADDR:
      CONSUL_HTTP_TOKEN:
      ALLOCWATCH_TOKEN:
      ALLOCWATCH_AGENT_URL:
      ALLOCWATCH_AGENT_TOKEN:
    <<: *confined
