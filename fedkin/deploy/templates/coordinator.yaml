x-confined: &confined
  user: ${FEDKIN_USER:?set it in .env}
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

x-command: &command
  <<: *fedkin
  profiles: [command]
  volumes: [.:/kit:ro, .:/work:ro, ./runs:/work/runs]

services:
  # Whoever reaches its port can run code on every site. Never publish it.
  superlink:
    <<: *fedkin
    build:
      context: image
      args:
        EXTRAS: ${FEDKIN_EXTRAS:-}
        TORCH_INDEX: ${FEDKIN_TORCH_INDEX:-}
    command: [deploy, start, superlink]
    volumes: [.:/kit:ro, ./state:/kit/state, ./cards:/kit/cards]
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "test -e /tmp/ready && </dev/tcp/127.0.0.1/8000"]
      interval: 3s
      start_period: 2m

  server:
    <<: *fedkin
    command: [deploy, start, server]
    volumes: [.:/kit:ro, ./runs:/work/runs]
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
    volumes: [./proxy:/proxy:ro, ./cards:/cards:ro]
    networks: [inner, outer]
    ports: ["${FEDKIN_PORT:?set it in .env}:8443"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8443"]
      interval: 3s

  submit:
    <<: *command
    entrypoint: [fedkin, run, --runtime, /kit]
    depends_on: {server: {condition: service_healthy}, proxy: {condition: service_healthy}}

  # Any other command: docker compose run --rm fedkin deploy check
  fedkin: *command

networks:
  inner: {internal: true}
  outer:
