apiVersion: v3.1.0
kind: DataContract
id: merchants
name: merchants
version: 1.0.0
status: active
servers:
  - {server: payments, type: postgres, host: localhost, port: 5432, database: payments, schema: raw}
customProperties:
  - {property: nullEquivalents, value: ["", Unknown, N/A]}
schema:
  - name: merchants
    properties:
      - name: id
        primaryKey: true
      - name: category
        required: true
        quality:
          - metric: invalidValues
            arguments:
              validValues: [grocery, travel, electronics, fuel]
            mustBe: 0
