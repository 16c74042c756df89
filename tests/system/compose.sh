#!/usr/bin/env bash
# Runs through docker-compose.yml, in a copy of the checkout that belongs to an ordinary user.
set -euo pipefail
clone=$(mktemp -d)/fedkin-test
mkdir -m 755 "$clone"
cd "$(dirname "$0")/../.."
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$clone"
cd "$clone"
as_user=()
if [[ $(id -u) == 0 ]]; then
    chmod 755 ..
    chown -R 1234:1234 .
    as_user=(setpriv --reuid 1234 --regid 1234 --clear-groups)
fi

export COMPOSE_PROGRESS=quiet
finish() {
    [[ $? == 0 ]] || docker compose logs --tail 30
    docker compose down --volumes --timeout 2
    rm -rf "${clone%/*}"
}
trap finish EXIT
refused() { if "$@" 2>&1; then echo "This should have failed: $*" >&2 && return 1; fi; }

docker image rm --force --no-prune fedkin-test-fedkin >/dev/null 2>&1 || true  # an earlier test's
docker compose run --rm -T submit strategy=ifca ifca.clusters=2 ifca.start=random ifca.prune=false train.lr=0.5 rounds=2 out=runs/first
"${as_user[@]}" grep -q '"status": "completed"' runs/first/result.json
"${as_user[@]}" rm -r runs/first

echo "A study and a comparison keep to the kits' default limits:"
docker compose run --rm -T fedkin study --runtime /kit "data.target=marker 1" data.positive=">1.5" \
    "data.features=marker 2,marker 3" out=runs/study 2>&1 | grep -c "secure sums"
docker compose run --rm -T fedkin compare --runtime /kit out=runs/compare
for out in study compare; do "${as_user[@]}" grep -q '"status": "completed"' runs/$out/result.json; done

echo "A failed run fails the command:"
refused docker compose run --rm -T submit data.target=absent | grep "has no column 'absent'"

echo "The default image has no torch, and says so:"
refused docker compose run --rm -T submit strategy=fmtc fmtc.map=network fmtc.clusters=3 | grep "image of the site"

echo "A site reaches the proxy, and through it cannot start a run:"
docker compose exec -T north fedkin deploy check
link=$(docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' "$(docker compose ps -q superlink)")
docker compose exec -T server bash -c "</dev/tcp/$link/8000"
refused docker compose exec -T north timeout 5 bash -c "</dev/tcp/$link/8000"

echo "A node with a wrong authority, host name or key says which:"
spoilt() {
    refused docker compose exec -T north sh -c \
        "rm -rf /tmp/kit && cp -r /kit /tmp/kit && cd /tmp/kit && $1 && fedkin deploy start node --kit ." |
        grep "$2"
}
keys="python3 -c 'from fedkin.deploy.keys import *;"
spoilt "$keys Authority.create().publish(Path())'" "not issued by the authority"
spoilt 'sed -i "s/proxy:/$(getent hosts proxy | cut -d" " -f1):/" site.toml' "not for the host name"
spoilt "$keys new_node_key(Path(\"node.key\"))'" "is not registered"
docker compose exec -T north rm -r /tmp/kit

echo "A site cannot change its data, and no other service sees it:"
refused docker compose exec -T north touch /kit/data/samples.csv
for service in superlink server proxy north; do
    [[ $(docker compose exec -T $service id -u) != 0 ]]
    found=$(docker compose exec -T $service sh -c 'find / -name samples.csv -not -path "/proc/*" 2>/dev/null | wc -l')
    [[ $found == "$([[ $service == north ]] && echo 1 || echo 0)" ]]
done
echo "The run through compose passed."
