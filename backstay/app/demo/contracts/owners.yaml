payments:
  owner: data-platform
  backup: risk
merchants:
  owner: partnerships
