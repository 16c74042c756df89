# One image for every role. It holds fedkin's code, and never a key or data.
FROM python:3.11-slim

WORKDIR /opt/fedkin
COPY pyproject.toml constraints.txt ./
ARG EXTRAS=
RUN python3 -c 'import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
extras = (x for name in sys.argv[1:] for x in project["optional-dependencies"][name]); \
print(*project["dependencies"], *extras, sep="\n")' $EXTRAS > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt --constraint constraints.txt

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
