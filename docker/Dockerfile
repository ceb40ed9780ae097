FROM python:3.12-slim-trixie

# Rehearsals run on a throwaway PostgreSQL of the source's major version. Any other version than
# this one is downloaded into BACKSTAY_CACHE on first use.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-17 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 backstay

COPY pyproject.toml README.md requirements.lock /opt/backstay/
COPY backstay /opt/backstay/backstay
RUN pip install --no-cache-dir --constraint /opt/backstay/requirements.lock \
    "/opt/backstay[anthropic,demo,iceberg,mlflow,team,ui]"

USER 10001
WORKDIR /home/backstay

# For `watch`, and for `worker --port 9464`.
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/live')"]
ENTRYPOINT ["backstay"]
CMD ["watch"]
