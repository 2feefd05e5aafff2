poolFlags:
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  - --node-group-auto-discovery=mig:namePrefix=workers,min=0,max=10
autoscaler: {balanceSimilarNodeGroups: true}
