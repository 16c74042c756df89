#!/usr/bin/env bash
# A site that can build nothing runs from the image that the coordinator hands over with its kit.
# An argument names an image of this checkout, which saves building one from the kit.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=$(mktemp -d)
chmod 755 "$folder"
PYTHONPATH=$PWD .venv/bin/fedkin deploy init "$folder/trial" --host localhost --site basel,bern
printf 'x,y\n' >"$folder/rows.csv"
for x in {1..20}; do echo "$x,$((20 * x))" >>"$folder/rows.csv"; done
PYTHONPATH=$PWD .venv/bin/fedkin run strategy=pooled task=regression report=false data.path="$folder/rows.csv" \
    data.sites=2 data.target=y out="$folder/trial/sites/basel/model" >/dev/null 2>&1
export COMPOSE_PROGRESS=quiet

cd "$folder/trial/sites/bern"
image=$(docker compose config --images)
finish() {
    docker compose down --timeout 2
    docker image rm --force "$image" >/dev/null
    rm -rf "$folder"
}
trap finish EXIT
if [[ $# == 0 ]]; then docker compose build; else docker tag "$1" "$image"; fi
docker save --output ../basel/image.tar "$image"
docker image rm --no-prune "$image" >/dev/null

cd ../basel
rm image/Dockerfile
cp "$folder/rows.csv" data
echo 'units = ["x:x10"]' >>site.toml
printf 'x\n0.5\n' >new.csv
docker load --input image.tar
docker compose run --rm -T node deploy key | grep "Made /kit/state/signing.key"
docker compose run --rm -T node predict /kit/model /kit/new.csv | grep -E '^0.5,(100|99\.9)'
echo "The site ran from the coordinator's image."
