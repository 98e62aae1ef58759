# Example alert rules. They expect the scrape job to be named gitopsctl.
groups:
  - name: gitopsctl
    rules:
      - alert: GitopsctlNoLeader
        expr: max(gitopsctl_leader{job="gitopsctl"}) == 0 or absent(gitopsctl_leader{job="gitopsctl"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No controller is reconciling the fleet.
      - alert: GitopsctlRolloutFailed
        expr: gitopsctl_cluster_state{state="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The rollout to {{ $labels.cluster }} failed, and waits for a commit or a person."
      - alert: GitopsctlClusterStuck
        expr: sum without (state) (gitopsctl_cluster_state{state=~"error|blocked"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} cannot be planned, or its plan is blocked."
      - alert: GitopsctlNodesUnhealthy
        expr: gitopsctl_cluster_unhealthy_nodes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has nodes that are not healthy. Its status page names them."
      - alert: GitopsctlClusterDrifted
        expr: gitopsctl_cluster_drift == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} was changed outside git."
      - alert: GitopsctlClusterOutOfSync
        expr: gitopsctl_cluster_in_sync == 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has not matched git for a day."
      - alert: GitopsctlBackupFailed
        expr: gitopsctl_cluster_snapshot_failed == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The scheduled backup of {{ $labels.cluster }} fails. Its status page says why."
      - alert: GitopsctlSnapshotTooOld
        # It goes by the cluster's own schedule, and also holds for a cluster that has no snapshot at all.
        expr: time() - gitopsctl_cluster_snapshot_due_timestamp_seconds > 6 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The newest snapshot of {{ $labels.cluster }} is older than its schedule allows."
      - alert: GitopsctlBranchNotFollowed
        expr: time() - gitopsctl_git_last_fetch_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The branch cannot be fetched, or its tip is refused.
      - alert: GitopsctlControllerProblem
        expr: gitopsctl_problems > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The controller has a problem of its own, such as a full disk. Its status page names it.
      - alert: GitopsctlNotificationsLost
        expr: increase(gitopsctl_notifications_total{result="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A notification could not be delivered.
      - alert: GitopsctlCertificateExpiring
        expr: gitopsctl_certificate_expiry_timestamp_seconds - time() < 90 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} authority of {{ $labels.cluster }} expires within 90 days."
      - alert: GitopsctlNodeCertificatesNotRenewed
        # The plan renews them 89 days before their end, so something has held it back for a month.
        expr: gitopsctl_node_certificate_expiry_timestamp_seconds - time() < 60 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificates of {{ $labels.node }} in {{ $labels.cluster }} expire within 60 days. Apply its plan."
      - alert: GitopsctlNodeCertificatesExpiring
        expr: gitopsctl_node_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} stops working within a week, when its certificates expire."
