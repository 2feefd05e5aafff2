poolFlags: [--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled]
expanderOnly: true
config: {guard: {mode: observe}}
