# NOMAD_ADDR=http://127.0.0.1:4646 docker compose up --build
#
# Both use the host's network, where NOMAD_ADDR means what it means in your shell, and listen on loopback alone.
services:
  redis:
    image: redis:7-alpine
    # Whoever can write to Redis can forge addresses, and any job on the host's network can reach its port. So the
    # default user only reads. The service's user has a password that is made at the first start, and stays in the volume.
    command:
      - sh
      - -ec
      - |
        [ -s /data/password ] || head -c 32 /dev/urandom | sha256sum | cut -c -64 > /data/password
        digest() { printf %s "$$1" | sha256sum | cut -c -64; }
        readers=nopass
        [ -z "$$REDIS_PASSWORD" ] || readers="#$$(digest "$$REDIS_PASSWORD")"
        exec redis-server - <<END
        bind 127.0.0.1
        port $$REDIS_PORT
        unixsocket /data/redis.sock
        unixsocketperm 666
        dir /data
        appendonly yes
        save ""
        user default on $$readers ~* &* -@all +@read +subscribe +psubscribe +unsubscribe +punsubscribe +multi +exec +ping +info +select
        user allocwatch on #$$(digest "$$(cat /data/password)") ~* &* +@all
        END
    user: redis
    environment:
      REDIS_PORT: ${REDIS_PORT:-6379}
      REDIS_PASSWORD: ${REDIS_PASSWORD:-}
    volumes: ["redis:/data"]
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /data/password) redis-cli -s /data/redis.sock --user allocwatch ping | grep -q PONG
      interval: 2s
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
    depends_on:
      redis: { condition: service_healthy }
    # Through the socket, because another process could take the port while Redis is down.
    entrypoint:
      - sh
      - -ec
      - REDIS_URL="unix://allocwatch:$$(cat /data/password)@/data/redis.sock" exec allocwatch "$$@"
      - sh
    command: [serve]
    volumes: ["redis:/data:ro"]
    environment:
      NOMAD_ADDR: ${NOMAD_ADDR:?set it to your Nomad's address, such as http://127.0.0.1:4646}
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

volumes:
  redis:
