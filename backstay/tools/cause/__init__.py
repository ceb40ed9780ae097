"""Following a finding upstream, through the rows themselves."""
