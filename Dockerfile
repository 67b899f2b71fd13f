FROM python:3.14-slim-trixie AS build

# Add `cluster` for Dask and `neural` to import pretrained networks.
ARG EXTRAS=postgres
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY app app
COPY examples examples
COPY migrations migrations
COPY models models
RUN python -m venv --without-pip /opt/timbre \
 && pip --python /opt/timbre/bin/python install --no-cache-dir --only-binary :all: \
        --constraint requirements.txt ".[${EXTRAS}]"


FROM python:3.14-slim-trixie

RUN useradd --uid 10001 --no-create-home --home-dir /data --shell /usr/sbin/nologin timbre \
 && install --directory --owner timbre --mode 700 /data
COPY --from=build /opt/timbre /opt/timbre

# A generated admin key would end up in the container's log.
ENV PATH=/opt/timbre/bin:$PATH \
    TIMBRE_DATA_DIR=/data \
    TIMBRE_GENERATE_ADMIN_KEY=false
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["timbre", "serve", "--host", "0.0.0.0"]
