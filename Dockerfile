# One image for every role. It holds fedkin's code, and never a key or data.
FROM python:3.11-slim

WORKDIR /opt/fedkin
COPY pyproject.toml constraints.txt ./
# torch comes only if EXTRAS names it, or `encoders`: its usual build has CUDA, and takes gigabytes.
ARG EXTRAS=
# An index that has another build of it, such as PyTorch's own for CPUs.
ARG TORCH_INDEX=
RUN python3 -c 'import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
torch = [x for x in project["dependencies"] if x.startswith("torch")]; \
extras = project["optional-dependencies"] | {"torch": torch}; \
print(*(x for x in project["dependencies"] if x not in torch), sep="\n"); \
print(*(x for name in sys.argv[1:] for x in extras[name]), sep="\n")' $EXTRAS > requirements.txt \
    && export PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=constraints.txt \
    && if [ -n "$TORCH_INDEX" ]; then pip install --no-deps --index-url "$TORCH_INDEX" torch \
        && echo torch >> requirements.txt; fi \
    && pip install --requirement requirements.txt
# Python prefers a package to a module, so this one counts only if there is no torch.
RUN printf 'from fedkin.deploy.image import refuse_torch\n\nrefuse_torch()\n' \
    > "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/torch.py"

COPY . .
# The umask lets the group of a run's folder, which is the host user's, delete it.
RUN python3 -m compileall -q . && chmod -R a+rX . \
    && printf '#!/bin/sh\numask 002\nexec python3 -P -m fedkin "$@"\n' > /usr/local/bin/fedkin \
    && chmod 755 /usr/local/bin/fedkin \
    && useradd --uid 49999 --no-create-home --home-dir /tmp app

ENV PYTHONPATH=/opt/fedkin HOME=/tmp USER=app FEDKIN_CONTAINER=1 FEDKIN_KIT=/kit PYTHONUNBUFFERED=1
USER 49999:49999
WORKDIR /work
ENTRYPOINT ["fedkin"]
