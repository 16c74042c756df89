services:
  node:
    # It is built here, unless `docker load` has brought it.
    image: %{image}
    pull_policy: never
    build:
      context: image
      args:
        EXTRAS: ${FEDKIN_EXTRAS:-}
        TORCH_INDEX: ${FEDKIN_TORCH_INDEX:-}
    # For device=cuda, with FEDKIN_EXTRAS=torch in .env:
    # gpus: all
    command: [deploy, start, node]
    user: ${FEDKIN_USER:?set it in .env}
    volumes:
      - .:/kit:ro
      # To leave the site's file where it is, name its folder in place of ./data.
      - ./data:/kit/data:ro
      - ./state:/kit/state
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
    logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9094"]
      interval: 10s
      start_period: 90s
