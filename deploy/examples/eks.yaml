# An EKS cluster named prod. EKS tags its managed node groups as selected here.
#   helm install nodeweir deploy/chart -n kube-system -f eks.yaml --set image.repository=REGISTRY/nodeweir

poolFlags:
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod

# Uncomment this to move pods to fewer or cheaper nodes. nodeweir savings shows what it would save.
# config:
#   pools: [{match: "*", consolidateAfter: 10m}]

env:
  - {name: AWS_REGION, value: us-east-1}

serviceAccount:
  # A role with the policy in deploy/iam/aws.json. With EKS Pod Identity, drop the
  # annotation and associate the role with kube-system/nodeweir.
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/nodeweir-prod

replicas: 2

autoscaler:
  balanceSimilarNodeGroups: true
  # Prefer spot pools, and fall back to any other.
  expanders: [priority, least-waste]
  priorities:
    50: [".*spot.*"]
    10: [".*"]

# Keep the autoscaler itself off spot instances.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
