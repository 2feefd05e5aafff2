apiVersion: nodeweir/v1
clouds:
  - aws:
      region: us-east-1
      roleARN: arn:aws:iam::123456789012:role/nodeweir
      endpoint: http://127.0.0.1:5000
      tags:
        k8s.io/cluster-autoscaler/enabled: ""
        team: Zürich
      names: [legacy workers]
  - gce:
      project: acme
      locations: [us-central1, europe-west4-a]
      endpoint: http://127.0.0.1:5001
      namePrefix: prod-workers-
      names: [batch, projects/other/zones/us-east1-b/instanceGroups/gpu]
guard: {mode: observe, prefer: cheapest, maxHold: 45s}
pools:
  - match: "*spot*"
    min: 0
    max: 40
    warmUp: 8m
    template:
      labels: {tier: batch, version: 1.10, public: no}
      taints: ["spot=true:NoSchedule"]
      allocatable: {example.com/fpga: 1, cpu: 1930m}
    hourlyPrice: 0.07
    autoscaler:
      scaleDownUtilizationThreshold: 0.5
      scaleDownGpuUtilizationThreshold: 0.25
      scaleDownUnneededTime: 5m
      scaleDownUnreadyTime: 20m
      maxNodeProvisionTime: 15m
      zeroOrMaxNodeScaling: false
      ignoreDaemonSetsUtilization: true
    targetUtilization: 0.7
    schedules:
      - {start: "0 8 * * 1-5", duration: 10h, timeZone: Europe/Berlin, min: 5}
    maxNodeAge: 24h
    consolidateAfter: 10m
    removals:
      minInterval: 30m
      windows: [{start: "0 6 * * *", duration: 14h}]
