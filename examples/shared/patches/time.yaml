apiVersion: v1alpha1
kind: TimeSyncConfig
ntp:
  servers:
    - ${{ vars.timeServer }}
