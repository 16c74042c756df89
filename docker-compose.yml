# A whole deployment on one machine, with demo data:
#
#     docker compose run --rm submit strategy=ifca
#     docker compose down --volumes
#
# For real hosts, `fedkin deploy init` writes each one's compose file. See docs/deployment.md.

x-confined: &confined
  user: "49999:49999"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}
  networks: [inner]

x-fedkin: &fedkin
  <<: *confined
  image: ${COMPOSE_PROJECT_NAME}-fedkin
  pull_policy: never

x-node: &node
  <<: *fedkin
  command: [deploy, start, node]
  networks: [sites]
  depends_on: {proxy: {condition: service_healthy}, superlink: {condition: service_healthy}}
  restart: unless-stopped
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9094"]
    interval: 3s
    start_period: 2m

x-command: &command
  <<: *fedkin
  profiles: [command]
  volumes: [coordinator:/kit:ro, proxy:/kit/proxy:ro, .:/work:ro, ./runs:/work/runs]

services:
  # Makes the keys and the data, once. It alone is root, to give ./runs to the server and to the
  # group that owns this checkout. It has no network, and ends at once.
  setup:
    image: ${COMPOSE_PROJECT_NAME}-fedkin
    pull_policy: never
    build:
      context: .
      args:
        EXTRAS: ${FEDKIN_EXTRAS:-}
        TORCH_INDEX: ${FEDKIN_TORCH_INDEX:-}
    user: root
    network_mode: none
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]
    entrypoint: [sh, -ec]
    command:
      - |
        fedkin deploy demo /demo
        chown -R 49999:49999 /demo
        chown "49999:$$(stat -c %g /checkout-file)" /runs && chmod 2775 /runs || true
    volumes:
      - coordinator:/demo/coordinator
      - proxy:/demo/coordinator/proxy
      - cards:/demo/coordinator/cards
      - north:/demo/sites/north
      - south:/demo/sites/south
      - east:/demo/sites/east
      - north-state:/demo/sites/north/state
      - south-state:/demo/sites/south/state
      - east-state:/demo/sites/east/state
      - ./runs:/runs
      - ./docker-compose.yml:/checkout-file:ro

  # Whoever reaches its port can start runs, so it is off the sites' network.
  superlink:
    <<: *fedkin
    command: [deploy, start, superlink]
    volumes: [coordinator:/kit, cards:/kit/cards]
    depends_on: {setup: {condition: service_completed_successfully}}
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "test -e /tmp/ready && </dev/tcp/127.0.0.1/8000"]
      interval: 3s
      start_period: 2m

  server:
    <<: *fedkin
    command: [deploy, start, server]
    volumes: [coordinator:/kit:ro, ./runs:/work/runs]
    depends_on: {superlink: {condition: service_healthy}}
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9099"]
      interval: 3s
      start_period: 2m

  proxy:
    <<: *confined
    image: nginx:stable
    entrypoint: [nginx, -e, stderr, -c, /proxy/nginx.conf, -g, daemon off;]
    volumes: [proxy:/proxy:ro, cards:/cards:ro]
    networks: [inner, sites]
    depends_on: {setup: {condition: service_completed_successfully}}
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8443"]
      interval: 3s

  north:
    <<: *node
    volumes: [north:/kit:ro, north-state:/kit/state]

  south:
    <<: *node
    volumes: [south:/kit:ro, south-state:/kit/state]

  east:
    <<: *node
    volumes: [east:/kit:ro, east-state:/kit/state]

  submit:
    <<: *command
    entrypoint: [fedkin, run, --runtime, /kit]
    depends_on:
      server: {condition: service_healthy}
      north: {condition: service_healthy}
      south: {condition: service_healthy}
      east: {condition: service_healthy}

  # Any other command: docker compose run --rm fedkin deploy check
  fedkin: *command

networks:
  inner: {internal: true}
  sites: {internal: true}

volumes:
  coordinator:
  proxy:
  cards:
  north:
  south:
  east:
  north-state:
  south-state:
  east-state:
