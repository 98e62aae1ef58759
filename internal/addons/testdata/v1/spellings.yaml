# A manifest as a person writes one: each of its spellings has a part in the digest.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  labels: &labels {app: web, tier: "1"}
  annotations: {<<: *labels, note: "<a> & é"}
  creationTimestamp: null
data:
  since: 2026-01-02
  text: |
    first
      second
---
apiVersion: v1
kind: List
items:
  - apiVersion: example.test/v1
    kind: Widget
    metadata: {name: one, namespace: web}
    spec: {mode: 0644, mask: 0x1F, ratio: 0.50, whole: 2.0, large: 1e6, enabled: yes, empty: {}, none: [], 8080: port}
    status: {}
