apiVersion: v3.1.0
kind: DataContract
id: orders
version: 1.0.0
servers:
  - {server: lake, type: custom, schema: sales}
schema:
  - name: orders
    customProperties:
      - {property: timeColumn, value: loaded_at}
      - {property: lagDays, value: 1}
      - {property: keep, value: loaded_at asc}
      - property: goals
        value:
          - {goal: uniqueness, columns: [order_id], priority: high}
          - {goal: completeness, columns: [amount], invariant: true}
          - {goal: stable_volume}
          - {goal: stable_distribution, columns: [amount, channel]}
          - {goal: freshness}
