#!/bin/sh
# Installs this kit's fedkin without Docker, also on a machine that has no package index.
#
#   sh wheels.sh download [ARGUMENT ...]   fills wheels/, on any machine that has an index
#   sh wheels.sh install                   makes .venv/bin/fedkin from wheels/, with no network
#
# Further arguments go to `pip download`: a library such as torch, or the site's platform.
# PYTHON names another interpreter than python3.
set -eu
cd "$(dirname "$0")"
python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and
    "fedkin needs Python 3.11 or later. Name one: PYTHON=python3.11 sh wheels.sh")'

case ${1:-} in
download)
    shift
    rm -rf wheels.part
    # torch comes only on request: its usual build has CUDA, and takes gigabytes.
    "$python" -m pip download --only-binary :all: --dest wheels.part \
        --constraint image/constraints.txt $(grep -v '^torch==' image/constraints.txt) "$@"
    rm -rf wheels
    mv wheels.part wheels
    ;;
install)
    if [ ! -d wheels ]; then
        echo "This kit has no wheels/. Have the coordinator run: sh wheels.sh download" >&2
        exit 1
    fi
    "$python" -m venv --clear .venv
    .venv/bin/python -m pip install --no-index --disable-pip-version-check wheels/*.whl || {
        echo "If the wheels are for another machine, have the coordinator download them for:" >&2
        "$python" -c 'import platform as x; print("Python", x.python_version(), x.platform())' >&2
        exit 1
    }
    # Python prefers a package to a module, so this one counts only if there is no torch.
    libraries=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    echo 'from fedkin.deploy.image import refuse_torch; refuse_torch()' >"$libraries/torch.py"
    cat >.venv/bin/fedkin <<'END'
#!/bin/sh
kit=$(cd "$(dirname "$(readlink -f "$0")")/../.." && pwd)
export PYTHONPATH="$kit/image" FEDKIN_KIT="${FEDKIN_KIT:-$kit}"
exec "$kit/.venv/bin/python" -P -m fedkin "$@"
END
    chmod +x .venv/bin/fedkin
    echo "Installed. Next, run: .venv/bin/fedkin deploy check"
    ;;
*)
    echo "Run \`sh wheels.sh download\`, or \`sh wheels.sh install\`." >&2
    exit 2
    ;;
esac
