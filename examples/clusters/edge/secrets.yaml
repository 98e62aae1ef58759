token: ENC[AES256_GCM,data:W/Sq5RDHwlCTGV9gvwXkEPlN3keGJKCAiAuWYLwLszY=,iv:A6n7H7nlmwLNkJVMfqjFef3/Dew/H4r0eEMlUyFcC5Y=,tag:e07zV0Qee8PIT8pyr/DMjA==,type:str]
sops:
  age:
    - recipient: age1jrek8ptqs4s7xzl05ttpfcka63l904rudd49nz28lenym0nyra8qg65czc
      enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBZSDRIUUJoa0lzSHFiNE5l
        dGUxa3didS9PYTJUcW5QVmF0d09hZitjZVJrCkQzbUNaYW42eVJnRmZQZkF6QnJ1
        N2FOR0lNK2ZyY1Q0RzBld0VlNnNmbGsKLS0tIDFJaXdhNXhWYTBEbmZ2UUtkd09z
        bk5CdTlEeUtNNVAvYjNiVlpkamoxbHcKUCmR1JSiDTzk8ecAx9EWyUxB19EO5xbM
        ulT2MFKjDJVSuofjrb/+3sYsQ/qkvPT2B0NrvGz+WMC3sGP2OLfYIg==
        -----END AGE ENCRYPTED FILE-----
  lastmodified: "2026-12-25T21:18:14Z"
  mac: ENC[AES256_GCM,data:VmuQYe2oSLup4AdCPdsCj06WiVHj9WUqotCFClWCfozYz2PwcZkmcCdP0LOJGM7XOSGTEjPu831b3bRJH3QtoE1RFLfgf3FaRXolxYzyHmlTh7ASlPexAKdLJcsoDyRa9bLM6cS/BgWE18PxP56PsohhAtNrDAtZvRDAPXApaJU=,iv:W7L85Bsz6OTFTT1UmMAXhTqNMFVgzj38iVdf2705NcU=,tag:DU7RajytAY1TwV35Q79cFQ==,type:str]
  unencrypted_suffix: _unencrypted
  version: 3.13.3
