orders:
  owner: data-platform
