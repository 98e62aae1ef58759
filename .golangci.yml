version: "2"

run:
  timeout: 15m

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - forbidigo
    - lll
    - misspell
    - unconvert
  settings:
    lll:
      line-length: 120
      tab-width: 4
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(sync\.WaitGroup|errgroup\.Group)$
          msg: use internal/parallel, so that a panic fails only its own cluster
    depguard:
      # Imports point down the layers of docs/architecture.md. Each rule denies the layers above its own.
      rules:
        basics:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/parallel/**"
            - "**/internal/version/**"
            - "**/internal/yaml/**"
            - "**/internal/git/**"
            - "**/internal/sops/**"
            - "**/internal/datastore/**"
            - "**/internal/spec/**"
            - "**/internal/plan/*.go"
            - "**/internal/plan/redact/**"
            - "**/internal/plan/policy/**"
            - "**/internal/plan/runlog/**"
          allow:
            - github.com/gitopsctl/gitopsctl/internal/parallel
            - github.com/gitopsctl/gitopsctl/internal/version
            - github.com/gitopsctl/gitopsctl/internal/yaml
            - github.com/gitopsctl/gitopsctl/internal/git
            - github.com/gitopsctl/gitopsctl/internal/sops
            - github.com/gitopsctl/gitopsctl/internal/datastore
            - github.com/gitopsctl/gitopsctl/internal/spec
            - github.com/gitopsctl/gitopsctl/internal/plan$
            - github.com/gitopsctl/gitopsctl/internal/plan/redact
            - github.com/gitopsctl/gitopsctl/internal/plan/policy
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/
        specs:
          list-mode: lax
          files:
            - "!$test"
            - "**/clusters/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/internal/download
            - pkg: github.com/gitopsctl/gitopsctl/internal/kube
            - pkg: github.com/gitopsctl/gitopsctl/internal/driver
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos/talosdoc
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos/installer
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons/cilium
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons/gateway
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons/kubevip
            - pkg: github.com/gitopsctl/gitopsctl/internal/plan/confdiff
            - pkg: github.com/gitopsctl/gitopsctl/internal/plan/report
            - pkg: github.com/gitopsctl/gitopsctl/machineconfig
            - pkg: github.com/gitopsctl/gitopsctl/manifests
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s/host
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons$
            - pkg: github.com/gitopsctl/gitopsctl/reconcile
            - pkg: github.com/gitopsctl/gitopsctl/internal/gitops
            - pkg: github.com/gitopsctl/gitopsctl/internal/edit
            - pkg: github.com/gitopsctl/gitopsctl/internal/inspect
        rules:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/download/**"
            - "**/internal/kube/**"
            - "**/internal/driver/**"
            - "**/internal/talos/talosdoc/**"
            - "**/internal/talos/installer/**"
            - "**/internal/k3s/k3sconf/**"
            - "**/internal/addons/cilium/**"
            - "**/internal/addons/gateway/**"
            - "**/internal/addons/kubevip/**"
            - "**/internal/plan/confdiff/**"
            - "**/internal/plan/report/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/machineconfig
            - pkg: github.com/gitopsctl/gitopsctl/manifests
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s/host
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons$
            - pkg: github.com/gitopsctl/gitopsctl/reconcile
            - pkg: github.com/gitopsctl/gitopsctl/internal/gitops
            - pkg: github.com/gitopsctl/gitopsctl/internal/edit
            - pkg: github.com/gitopsctl/gitopsctl/internal/inspect
        rendering:
          list-mode: lax
          files:
            - "!$test"
            - "**/machineconfig/**"
            - "**/manifests/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s$
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s/host
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons$
            - pkg: github.com/gitopsctl/gitopsctl/reconcile
            - pkg: github.com/gitopsctl/gitopsctl/internal/gitops
            - pkg: github.com/gitopsctl/gitopsctl/internal/edit
            - pkg: github.com/gitopsctl/gitopsctl/internal/inspect
        drivers:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/talos/*.go"
            - "**/internal/k3s/*.go"
            - "**/internal/k3s/host/**"
            - "**/internal/addons/*.go"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/reconcile
            - pkg: github.com/gitopsctl/gitopsctl/internal/gitops
            - pkg: github.com/gitopsctl/gitopsctl/internal/edit
            - pkg: github.com/gitopsctl/gitopsctl/internal/inspect
        engine:
          list-mode: lax
          files:
            - "!$test"
            - "**/reconcile/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/internal/gitops
            - pkg: github.com/gitopsctl/gitopsctl/internal/edit
            - pkg: github.com/gitopsctl/gitopsctl/internal/inspect
        product:
          list-mode: lax
          files:
            - "!$test"
            - "!**/internal/lab/**"
            - "!**/cmd/gitopsctl-lab/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/internal/lab
        # The lab judges the product, so it shares none of its rules about Talos, K3s's steps or quorum.
        lab:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/lab/**"
          deny:
            - pkg: github.com/gitopsctl/gitopsctl/internal/talos
            - pkg: github.com/gitopsctl/gitopsctl/internal/k3s$
            - pkg: github.com/gitopsctl/gitopsctl/internal/addons$
            - pkg: github.com/gitopsctl/gitopsctl/internal/plan
            - pkg: github.com/gitopsctl/gitopsctl/internal/driver
            - pkg: github.com/gitopsctl/gitopsctl/reconcile
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Not anchored: run without make, the linter shares its cache, and a path may lead into another checkout.
      - path: (_test\.go$|internal/(lab|parallel)/)
        linters: [forbidigo]

formatters:
  enable:
    - gofmt
