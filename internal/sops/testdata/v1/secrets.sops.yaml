#ENC[AES256_GCM,data:UO7kSwzsBSN/SNZueJ5AuGHL072NOf5yYK6GZg==,iv:zj0gsvrnYni21HsDx9Lnbn3H7yQ/1/0YLQJp+M70NNQ=,tag:NeSuTOlSVWQE1ubIyZcaLQ==,type:comment]
token: ENC[AES256_GCM,data:KIYRrdbmKyHBpAklR5fOudM=,iv:YNJ4RvVmBGdIc0WVb+kOv1SWZtBAtWJyGwnqsYR8PuQ=,tag:b+tMZTm24r4hFIfsD5ZpZA==,type:str]
owner_unencrypted: platform
registry:
  port: ENC[AES256_GCM,data:zqn7JA==,iv:UG/ZmAh6Haft1qRGURS1L2wCkDZQHOjyzUB5oou3/HA=,tag:DfZaLT6D4RHWRICq4WFPYw==,type:int]
  ratio: ENC[AES256_GCM,data:xNiw,iv:fmiyFoM0Q0hmz1V5aqaEcJHu9p3gv6shgEcBW1gsWfo=,tag:1+FbbpVit9AN/EWjsleYYw==,type:float]
  insecure: ENC[AES256_GCM,data:tJUQRIc=,iv:AuCmdWBco5YSvGTmZbKxAPOFXgAHVsrVVUTRItd7E90=,tag:nW2AoVAoUlDfXXFKyp1TbQ==,type:bool]
  mode: ENC[AES256_GCM,data:Ng+7Dg==,iv:WJ32xzC+5rUKBdC09FWqlQ4H76oseGffja4ruZ7XyWw=,tag:kbLEVQBvAmLOO8fsCoqWwg==,type:str]
  empty: ""
  users:
    - ENC[AES256_GCM,data:JK4t,iv:WtYCptGbcNZBryocmV2GckJ/r62KeONmLW0jy5mkCEw=,tag:9CghRxhlB79pQLk3iPJHRA==,type:str]
    - name: ENC[AES256_GCM,data:jJgw,iv:+hF5MAt3tcDhhV+1UbONkiMJ4uI3lW7MLrgc5iuuTY8=,tag:zKB7pTNj34LAfaHv5OzT6g==,type:str]
certificate: ENC[AES256_GCM,data:nCJDVX/97mMrhl4itGdVg9+5hR6EbI8=,iv:Q23xgcZiY8Z3w5NHzagrB3faz0Wci2raRZQq6eL+67g=,tag:z7vYv88RimV+r8MVJ/7cpA==,type:str]
sops:
  age:
    - recipient: age14gn5wq8aum5ytkqw9a06rtv4mxdlt4sjgat09meas839pqxm53vq6l0arm
      enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAxRC9waStUZTdlTFNSRGN2
        T1JkQTVuN2VDaEozTWFnVVJlUVJ4eHpmRWdrCkRpb0RKdjdOaE5tdWNUOGtNODB2
        aXpiS3hCR1lVWSt5NmhoWkx2dWdrbFEKLS0tIDNhNnp5dWFkNnI5MzJoZ0hhODBU
        Sy9xOVBEbHRDTzhaU2w1Q0tyVGtQK1EKIDYue7KX8SRfPXeAnvuiIriNcUqea2QO
        t2m7n0xDB811UZSJJrA/SPPky1TOAIpxF+cfuhxhiDZHxacN43oXXQ==
        -----END AGE ENCRYPTED FILE-----
  lastmodified: "2026-12-29T11:27:46Z"
  mac: ENC[AES256_GCM,data:KP+MH6X8a9MK8s5imIjhJHOWySqVBDC7JSR9SJMXAM3VXjA0x/U8Ni8tEtyVajASBUw8xx7YAdipWlycfIuyuggEtqv+eadBzHAh1juQ4nzuDsgs5wtAEqRzERocW80XttUHuYzjmv2P49quIA+z8y1VDSpb4ciERE8OGI/+1qg=,iv:MrTkz9sefLJa4eBdB+f37/8hth9Q8/T3EG6SLhVWqKw=,tag:2qFBNmMKapDwm2YDE29Esg==,type:str]
  unencrypted_suffix: _unencrypted
  version: 3.13.3
