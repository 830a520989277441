# Scrape every replica of one feed under one `job` label.
groups:
  - name: allocwatch
    rules:
      - alert: AllocwatchNoWriter
        # A standby takes over within 10 s. With every replica down, there is no series at all.
        expr: sum by (job) (allocwatch_writer) < 1 or absent(allocwatch_writer)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica of allocwatch is writing, so no address change is published.
          description: Check that a replica runs and can reach Redis. GET /v1/status names the problem.

      - alert: AllocwatchStale
        expr: allocwatch_stale == 1
        # An election in Nomad takes up to 20 s.
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} serves addresses that may be out of date."
          description: Nomad, Redis or the writer is failing. GET /v1/status says which.

      - alert: AllocwatchSourceDown
        expr: min by (job, source) (allocwatch_source_up{source!="nomad"}) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The source {{ $labels.source }} is failing, so some addresses or their health may be missing or old."
          description: GET /v1/status gives the error.

      - alert: AllocwatchLagging
        expr: histogram_quantile(0.9, sum by (job, le) (rate(allocwatch_lag_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One address change in ten takes over 5 s to be published.
          description: Look for a denied event stream, a slow Redis, or a clock that differs from the Nomad servers'.

      - alert: AllocwatchAddressConflict
        expr: max by (job) (allocwatch_conflicts) > 0
        # A new allocation can show an address just before its last holder shows as ended.
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} allocations claim an address that another claims too. Such an address grants nothing."
          description: If its range repeats on every node, name the range in --node-scoped.

      - alert: AllocwatchAllocationSkipped
        # It is tried again and again, and counted each time.
        expr: sum by (job) (increase(allocwatch_malformed_allocations_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: An allocation cannot be read, so its addresses are missing or old. Answers that could hold it are stale.
          description: The writer's log has its id and the reason.

  # These have series only under `serve --policies`.
  - name: allocwatch-policy
    rules:
      - alert: AllocwatchPoliciesUnread
        expr: max by (job) (allocwatch_policy_problems) > 0 or min by (job) (allocwatch_policies_known) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Network policies cannot be read, so a change to one has no effect. The last ones stand.
          description: Check the token's right to the Variables. `allocwatch policy list` gives the error.

      - alert: AllocwatchPolicyInvalid
        expr: max by (job) (allocwatch_policies_invalid) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} network policies are invalid. The last valid version of each stands."
          description: "`allocwatch policy list` gives the line and the likely fix."

      - alert: AllocwatchPolicyNotEnforced
        expr: max by (job) (allocwatch_policy_ungoverned_allocations) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} allocations that a network policy selects are not governed by it."
          description: "`allocwatch policy list` names each, with the reason."

      - alert: AllocwatchNodeNotEnforcing
        expr: max by (job) (allocwatch_policy_nodes_not_enforcing) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have no agent that enforces, so their allocations are allowed nothing as peers."
          description: "`allocwatch doctor` names the nodes. Run it again as root on one of them."

      - alert: AllocwatchPolicyDenials
        # A series begins with its first denials, which `increase` does not see. A short job may have no others.
        expr: >-
          sum without (instance) (
            increase(allocwatch_policy_denied_packets_total{mode="enforce"}[10m]) > 0
            or max_over_time((
              allocwatch_policy_denied_packets_total{mode="enforce"}
              unless allocwatch_policy_denied_packets_total offset 1m
            )[10m:30s])
          )
        labels: { severity: warning }
        annotations:
          # Prometheus renames the metric's own `job` to `exported_job`, unless the scrape has `honor_labels`.
          summary: "Network policy drops {{ $labels.direction }} packets of {{ $labels.namespace }}/{{ or $labels.exported_job $labels.job }}."
          description: "`allocwatch policy denials --job {{ or $labels.exported_job $labels.job }}` names the other end and the rule."
