# A plain Prometheus rule file. Every replica reports every pool, so the rules drop the replica's labels.
groups:
  - name: nodeweir
    rules:
      - alert: NodeweirDown
        expr: absent(nodeweir_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No nodeweir is being scraped, so the cluster may not be scaling.
          runbook: Describe the pod and read the nodeweir container's log. If it was OOMKilled, raise resources.limits.memory.

      - alert: NodeweirNotCalled
        expr: sum without (instance, pod, code, method) (rate(nodeweir_provider_requests_total{method="Refresh", code="OK"}[10m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No autoscaler is running loops against nodeweir, so nothing scales.
          runbook: Read the cluster-autoscaler container's log, and see who holds the cluster-autoscaler Lease. Run `nodeweir doctor`.

      - alert: NodeweirTaskFailing
        expr: max without (instance, pod) (nodeweir_task_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: nodeweir's {{ $labels.task }} task is failing.
          runbook: Find "task failed" in the log. If the config was refused, fix it now, because nodeweir cannot restart with it.

      - alert: NodeweirDiscoveryFailing
        expr: min without (instance, pod) (nodeweir_discovery_faults) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Listing fails for a cloud, zone or group, so nodeweir does not see changes to its pools.
          runbook: Run `nodeweir pools` for the cloud's own error. Check the credentials and the cloud's status page.

      - alert: NodeweirPoolStale
        expr: time() - max without (instance, pod) (nodeweir_pool_last_read_timestamp_seconds unless nodeweir_pool_refused == 1) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler is acting on data for pool {{ $labels.pool }} that is over ten minutes old.
          runbook: Run `nodeweir pools` to see the pool's problems. If calls are throttled, find what else uses the account's quota.

      # The autoscaler waits up to 30 minutes before it tries a failed pool again, so these rules look back 35.
      - alert: NodeweirCloudWritesFailing
        expr: |
          sum without (instance, pod, result) (increase(nodeweir_cloud_operations_total{operation=~"grow|delete", result!="ok"}[35m])) > 1
          unless sum without (instance, pod, result) (increase(nodeweir_cloud_operations_total{result="ok"}[35m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cloud's {{ $labels.operation }} operation keeps failing, and has not succeeded lately.
          runbook: Read the cloud's error in the log. If it is forbidden, compare the role with the policy in deploy/iam.

      - alert: NodeweirPoolRefused
        expr: min without (instance, pod) (nodeweir_pool_refused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is selected, but is not being scaled.
          runbook: Run `nodeweir pools` for the reason and the fix, or narrow the selection so that it leaves the group out.

      - alert: NodeweirLaunchesFailing
        expr: max without (instance, pod) (max_over_time(nodeweir_pool_launches_failing[35m])) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} keeps failing to launch instances.
          runbook: Read the cloud's error in the log. Raise the quota, or add instance types or zones.

      # A pool leaves its backoff for a minute or two at each try.
      - alert: NodeweirPoolInBackoff
        expr: max without (instance, pod) (max_over_time(nodeweir_pool_backoff[5m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scale-ups of pool {{ $labels.pool }} have failed again, and the autoscaler is keeping away from it.
          runbook: Run `nodeweir pools` for the cloud's error and the time of the next try. Add a pool of another instance type or zone for the same pods.

      - alert: NodeweirGuardBypassed
        expr: sum without (instance, pod) (increase(nodeweir_guard_bypassed_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The autoscaler added nodes without the guard's approval ({{ $labels.cause }}).
          runbook: Run `nodeweir doctor`. The autoscaler must be 1.32 or later, with grpc first in --expander.

      - alert: NodeweirGuardFailingOpen
        expr: sum without (instance, pod) (increase(nodeweir_guard_fail_open_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: The guard is allowing scale-ups that it could not evaluate ({{ $labels.cause }}).
          runbook: If the cause is stale, run `nodeweir doctor` to find missing permissions. If it is timeout, give nodeweir more CPU. Report any other cause as a bug.

      - alert: NodeweirHoldsExpiring
        expr: sum without (instance, pod) (increase(nodeweir_guard_expired_holds_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The guard keeps holding pods that then need a node after all ({{ $labels.reason }}).
          runbook: Run `nodeweir explain` on a pending pod. Meanwhile, `nodeweir pause` makes the guard allow every scale-up.

      - alert: NodeweirOnlyVetoing
        expr: |
          sum without (instance, pod, outcome) (rate(nodeweir_guard_verdicts_total{outcome="veto"}[5m])) > 0
          unless sum without (instance, pod, outcome) (rate(nodeweir_guard_verdicts_total{outcome!="veto"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: For half an hour the guard has vetoed every scale-up that the autoscaler asked for.
          runbook: Run `nodeweir explain` on a pending pod. If the reason is NeverFits, lower its requests or add a larger pool.

      - alert: NodeweirMinimumUnmet
        expr: max without (instance, pod) (nodeweir_policy_minimum_unmet) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is below the minimum that its policy sets.
          runbook: Run `nodeweir doctor`. The autoscaler needs --enforce-node-group-min-size, and skips a pool that is in backoff.

      - alert: NodeweirRotationStuck
        expr: |
          max without (instance, pod) (nodeweir_rotation_overdue_nodes) > 0
          unless sum without (instance, pod, outcome) (increase(nodeweir_rotations_total{outcome="rotated"}[1h])) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: Nodes are past maxNodeAge, and none has been rotated for a day.
          runbook: Run `nodeweir pools` for what blocks it, such as a PodDisruptionBudget or a pool at its maximum.

      - alert: NodeweirMovesUndone
        expr: |
          sum without (instance, pod, outcome) (increase(nodeweir_consolidations_total{outcome="undone"}[3h])) > 2
          and sum without (instance, pod, outcome) (increase(nodeweir_consolidations_total{outcome="undone"}[3h]))
            > sum without (instance, pod, outcome) (increase(nodeweir_consolidations_total{outcome="done"}[3h]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Most moves to cheaper nodes are being undone, so nodes may be bought or pods evicted for nothing.
          runbook: Run `kubectl get events -A --field-selector reason=ConsolidationUndone` for the causes, and `nodeweir doctor`.

      - alert: NodeweirPaused
        expr: max without (instance, pod) (nodeweir_paused) == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: nodeweir has been paused for hours, so nothing is guarded or replaced.
          runbook: Run `nodeweir resume` once the reason for the pause is gone.
