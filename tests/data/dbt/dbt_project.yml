name: airline
profile: airline
flags:
  send_anonymous_usage_stats: false
models:
  airline:
    +grants: {select: [monitor]}
