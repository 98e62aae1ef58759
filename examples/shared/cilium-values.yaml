hubble:
  relay:
    enabled: true
