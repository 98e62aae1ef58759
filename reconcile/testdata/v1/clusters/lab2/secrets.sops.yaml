token: ENC[AES256_GCM,data:9Upx+lxBg9fjUX78hiPhk3MivB0ztzVQ18o=,iv:pzcbv5oId4yqMbML5XgKIBBze4jv3elGfyvH7y0AyiE=,tag:DOABOx9YTOx26W52cZ8eBQ==,type:str]
sops:
  age:
    - recipient: age14gn5wq8aum5ytkqw9a06rtv4mxdlt4sjgat09meas839pqxm53vq6l0arm
      enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBIZmFZODRUR2RtWTlSMEZI
        WEs0YWJaREFKeEl0YUp1UW1zaklkMCsweEJRCndpaEhvd2tSODBBQmtoTDhSaEVX
        a0Q2Y1FJUWVUUFBLaVg3bWcyYWFETTgKLS0tIFpJVkJYOUdybVc2eUhXdFFUTTd0
        R051dkVIN0VadXgyU0kvMUZTdTF1REEK+gSqlFRm6k8QH0tPWpUXrjezGARLVdxz
        NL8GN7JYlFEJ51InqJyN2efpnqaWic+Vdn2l+VYck6DoKSMozmQvFg==
        -----END AGE ENCRYPTED FILE-----
  lastmodified: "2026-12-29T11:22:50Z"
  mac: ENC[AES256_GCM,data:tyL2mdwbNtwPk22eHeoB9iqlCADEv7Sz9Z6tR09cP5phOW3XELniIA/ssNz0QvbX8RcE03fjz2j5uLVRJ/lPiYjO9zy3vVKNMX519aeM38wRSAlST7sYgecg/d890+8r8HvIG80BDzVPny09SWNY5xvMSIESNQ6kzCQ/U9numOA=,iv:tzRnhEN6XW3K8uL67WQnno1D3vuXu/2fqgDI4Wo7tE0=,tag:eH3LF0DvqdqpqambYqSzGg==,type:str]
  unencrypted_suffix: _unencrypted
  version: 3.13.3
