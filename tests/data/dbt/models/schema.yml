version: 2
sources:
  - name: raw
    tables:
      - name: flights
        config:
          meta: {owner: ingest@example.com}
      - name: weather
models:
  - name: flight_features
    config:
      meta: {owner: analytics@example.com}
