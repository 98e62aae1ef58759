registryPassword: ENC[AES256_GCM,data:jGf85jPcwO73BSDVvK6LeAh3AaO+4sGS,iv:2+vFm5ir/eslM3sV/8skD+NTV++NW1C+cGyNuJWA5Hw=,tag:L2hzRbIWO9OX+3yO625ztA==,type:str]
sops:
  age:
    - recipient: age1jrek8ptqs4s7xzl05ttpfcka63l904rudd49nz28lenym0nyra8qg65czc
      enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBGaE1LQndpSi9DTDJlalUw
        aFVjMGxMVUYwYlk4YUJDZ3lvUWVQRFU0Mmw0CkV1TEtNL0JDNHY4VGlGbk1rd1pT
        YXFVME5CWUJJU1dtdkd1S3VnZnV2elkKLS0tIHhrem9KRzVnbE1nV2tWU1RGQjdt
        OXltYnhGTFp2My85Mk9EeXhZS1VmNVUKmL9GMXQS4aUfXIkmQI5SgOsyv0wEZw9L
        TuWrRTNi2F8vcmnnRjzUBURgqXaBPlz1wvgRHkHoUzMI4Ss3hQ+1EQ==
        -----END AGE ENCRYPTED FILE-----
  lastmodified: "2026-12-25T21:18:14Z"
  mac: ENC[AES256_GCM,data:YGWRRTJ4KS0FI2rYh0qVYqwk5XKLI4slqiSKepgLRkj/7qn1K2MZqJKgFxC3XVCQybnJwh5nZzv1JJQiL3ZwnA8+duEaD8iRMF3+1SSyureYXMDYz05fkEXqndguxZ76c7l1ACeFiZff/axfwDS3qU8OknTNvaZ407CQ9IlEjL4=,iv:i5ULgbfP5FT3FBx0RWQfRw372Ve1QQygOOnrn7Sa6aw=,tag:d0iXDTJu76Brt+8x6zac3Q==,type:str]
  unencrypted_suffix: _unencrypted
  version: 3.13.3
