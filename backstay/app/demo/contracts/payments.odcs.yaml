apiVersion: v3.1.0
kind: DataContract
id: payments
name: payments
version: 1.0.0
status: active
servers:
  - {server: payments, type: postgres, host: localhost, port: 5432, database: payments, schema: raw}
team:
  members:
    - {username: data-platform, role: owner}
schema:
  - name: payments
    quality:
      - metric: rowCount
        mustBeBetween: [100000, 200000]
    properties:
      - name: id
        physicalType: bigint
        primaryKey: true
      - name: customer_id
        required: true
        relationships:
          - to: customers.id
      - name: amount
        logicalType: number
        physicalType: double precision
        logicalTypeOptions:
          minimum: 0
        quality:
          - metric: nullValues
            mustBeLessThan: 1
            unit: percent
        customProperties:
          - {property: move, value: quarantine}
      - name: paid_at
        logicalType: timestamp
slaProperties:
  - {property: latency, value: 1, unit: d, element: payments.paid_at}
