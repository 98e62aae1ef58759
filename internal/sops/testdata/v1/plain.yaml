# A comment is encrypted too.
token: a-throwaway-token
owner_unencrypted: platform
registry:
  port: 5000
  ratio: 0.5
  insecure: false
  mode: "0640"
  empty: ""
  users:
    - one
    - name: two
certificate: |
  first line
  second line
