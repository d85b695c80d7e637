# Any Debian image with Python 3.11 or later will do.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/survey UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
# Dependencies first, so that a change to the code doesn't fetch them again.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-dev --extra postgres --no-install-project --no-build
COPY . .
RUN /opt/uv/bin/uv sync --frozen --no-dev --extra postgres --no-editable

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home --shell /usr/sbin/nologin survey \
    && install --directory --owner survey --group survey --mode 700 /data
COPY --from=build /opt/survey /opt/survey
ENV PATH=/opt/survey/bin:$PATH SURVEY_DATA_DIR=/data HOME=/data
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
CMD ["survey", "serve", "--host", "0.0.0.0"]
